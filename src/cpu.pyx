# Which builds this CPU and operating system can run. Asked first: a wrong import is a SIGILL.

cdef extern from *:
    """
    #if defined(__GNUC__) && defined(__x86_64__)
    #include <cpuid.h>
    #define gd_cpuid(leaf, r) __cpuid_count(leaf, 0, r[0], r[1], r[2], r[3])
    #define gd_xgetbv(r) __asm__ volatile("xgetbv" : "=a"(r[0]), "=d"(r[1]) : "c"(0))
    #else
    #define gd_cpuid(leaf, r) (r[0] = 0)
    #define gd_xgetbv(r)
    #endif
    """
    void cpuid "gd_cpuid"(unsigned leaf, unsigned* registers)
    void xgetbv "gd_xgetbv"(unsigned* registers)

cdef enum:
    EAX, EBX, ECX


cdef bint has(unsigned register, tuple bits):
    return all(register >> bit & 1 for bit in bits)


def instruction_sets():
    """The names of the builds that can run here, from the slowest to the fastest."""
    cdef unsigned r[4]
    found = ["baseline"]
    cpuid(0, r)
    if r[EAX] < 7:
        return found
    cpuid(1, r)
    if not has(r[ECX], (12, 27, 28)):  # FMA, OSXSAVE, AVX
        return found
    xgetbv(r)
    cdef unsigned saved = r[EAX]  # the registers that the operating system preserves
    cpuid(7, r)
    if has(r[EBX], (5,)) and has(saved, (1, 2)):
        found.append("avx2")
        if has(r[EBX], (16, 17, 30, 31)) and has(saved, (5, 6, 7)):  # F, DQ, BW, VL
            found.append("avx512")
    return found


def is_amd():
    cdef unsigned r[4]
    r[EBX] = 0
    cpuid(0, r)
    return r[EBX] == int.from_bytes(b"Auth", "little")  # of "AuthenticAMD"
