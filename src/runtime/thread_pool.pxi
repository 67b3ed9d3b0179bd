# Helper threads that share the blocks of one kernel call.
#
# Waking a sleeping thread costs more than a pass over a table that fits in cache, so a helper
# spins between calls, and ends itself after about a millisecond without work. The caller waits
# only for blocks that were claimed, never for a helper to turn up, so nothing can hang.
#
# Needs: nothing.

from libc.string cimport memset

cdef extern from "<stdatomic.h>" nogil:
    ctypedef long atomic_long
    long atomic_fetch_add(atomic_long*, long)
    long atomic_exchange(atomic_long*, long)
    long atomic_load(atomic_long*)
    bint atomic_compare_exchange_strong(atomic_long*, long* expected, long)

cdef extern from "pythread.h":
    unsigned long PyThread_start_new_thread(void (*)(void*) noexcept nogil, void*)

cdef extern from * nogil:
    """
    #ifdef _WIN32
    __declspec(dllimport) int __stdcall SwitchToThread(void);
    #define sched_yield SwitchToThread
    #else
    #include <sched.h>
    #endif
    """
    int sched_yield()

ctypedef void (*Task)(void* context, Py_ssize_t block, Py_ssize_t thread) noexcept nogil

cdef enum:
    MOST_THREADS = 64  # sizes the arrays that have an entry for each thread
    IDLE_SPINS = 4000  # yields after which a helper ends: about a millisecond
    SMALLEST_BLOCK = 1 << 14  # entries read: a few microseconds, to be worth claiming

cdef struct ThreadPool:
    atomic_long in_use, threads, unclaimed, front, back, finished
    atomic_long occupied[MOST_THREADS]
    Task task
    void* context

cdef ThreadPool pool


cdef bint work_on_one_block(Py_ssize_t thread) noexcept nogil:
    cdef long left = atomic_load(&pool.unclaimed)
    if left == 0 or not atomic_compare_exchange_strong(&pool.unclaimed, &left, left - 1):
        return False
    if thread >= atomic_load(&pool.threads):
        # A smaller job began since this helper last looked, with no scratch for its thread.
        atomic_fetch_add(&pool.unclaimed, 1)
        return False
    # The two ends meet in the middle, so each core tends to see the same rows on every pass.
    cdef long block = (
        atomic_fetch_add(&pool.back, -1) if thread else atomic_fetch_add(&pool.front, 1)
    )
    pool.task(pool.context, block, thread)
    atomic_fetch_add(&pool.finished, 1)
    return True


cdef void helper_loop(void* argument) noexcept nogil:
    cdef Py_ssize_t thread = <Py_ssize_t>argument
    cdef int idle = 0
    while idle < IDLE_SPINS and thread < atomic_load(&pool.threads):
        if work_on_one_block(thread):
            idle = 0
        else:
            idle += 1
            sched_yield()
    atomic_exchange(&pool.occupied[thread], 0)


cdef void parallel_for(Task task, void* context, Py_ssize_t blocks, Py_ssize_t threads) noexcept:
    """Run task(context, block, thread) for each block, without the GIL; thread < threads."""
    cdef Py_ssize_t i
    threads = min(threads, blocks, MOST_THREADS)
    if threads < 2 or atomic_exchange(&pool.in_use, 1):
        with nogil:
            for i in range(blocks):
                task(context, i, 0)
        return
    pool.task = task
    pool.context = context
    atomic_exchange(&pool.threads, threads)
    atomic_exchange(&pool.front, 0)
    atomic_exchange(&pool.back, blocks - 1)
    atomic_exchange(&pool.finished, 0)
    atomic_exchange(&pool.unclaimed, blocks)
    for i in range(1, threads):
        if not atomic_exchange(&pool.occupied[i], 1):
            if PyThread_start_new_thread(helper_loop, <void*>i) == <unsigned long>-1:
                atomic_exchange(&pool.occupied[i], 0)
    with nogil:
        while atomic_load(&pool.finished) < blocks:
            if not work_on_one_block(0):
                sched_yield()
    atomic_exchange(&pool.in_use, 0)


def dismiss_helpers():
    """End the helpers now, unless another thread's call is using them."""
    cdef Py_ssize_t thread
    if not atomic_load(&pool.threads) or atomic_exchange(&pool.in_use, 1):
        return
    atomic_exchange(&pool.threads, 0)
    with nogil:
        for thread in range(MOST_THREADS):
            while atomic_load(&pool.occupied[thread]):
                sched_yield()
    atomic_exchange(&pool.in_use, 0)


def forget_helpers():
    """For the child of a fork, which inherits the bookkeeping but none of the threads."""
    memset(&pool, 0, sizeof(pool))
