"""Compiles the kernels, once for each instruction set of the target machine."""

import os
import re
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

AVX2 = ["-mavx2", "-mfma"]
AVX512 = [*AVX2, *(f"-mavx512{part}" for part in ("f", "dq", "bw", "vl"))]
# Doubles in a vector, and the flags of gcc and clang that allow it.
BUILDS = {
    "baseline": (2, []),
    "avx2": (4, AVX2),
    "avx512": (8, [*AVX512, "-mprefer-vector-width=512"]),
}
# Never -ffast-math: it breaks checks for NaN and flushes subnormals for the whole process.
MATH_FLAGS = ["-fno-math-errno", "-fno-trapping-math", "-ffp-contract=fast"]
GNU_FLAGS = ["-O3", "-g0", "-fno-wrapv", *MATH_FLAGS]
MSVC_FLAGS = ["/O2", "/std:c11", "/experimental:c11atomics"]
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "initializedcheck": False,
    "cdivision": True,
    "auto_pickle": False,
}


def write_loss_dispatch(folder: Path) -> None:
    """Give each `<name>_terms` function of the losses a kind, and a branch that calls it.

    A literal kind is what lets the compiler specialise and vectorise the loop of each loss.
    """
    source = Path("src/model/losses.pxi").read_text()
    names = re.findall(r"Terms (\w+)_terms\(Loss \w+, double z, double y\)", source)
    kinds = {name: name.upper() for name in [*names, "softmax"]}
    lines = [f"cdef enum:\n    {', '.join(kinds.values())}", f"LOSS_NAMES = {list(kinds)}"]
    for signature, call in {
        "Terms row_terms(int kind, Loss loss, double z, double y)": "{name}_terms(loss, z, y)",
        "double dispatch_loss(int kind, Loss loss, Tile* tile, Wanted wanted)": (
            "separable_loss({kind}, loss, tile, wanted)"
        ),
    }.items():
        lines.append(f"cdef inline {signature} noexcept nogil:")
        for name in names:
            condition = "" if name == names[-1] else f"if kind == {kinds[name]}: "
            lines.append(f"    {condition}return {call.format(name=name, kind=kinds[name])}")
    path, text = folder / "loss_dispatch.pxi", "\n".join(lines) + "\n"
    if not path.exists() or path.read_text() != text:  # a fresh date would rebuild everything
        folder.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


class BuildKernels(build_ext):
    def build_extensions(self) -> None:
        self.parallel = os.cpu_count()
        super().build_extensions()

    def build_extension(self, extension: Extension) -> None:
        lanes, flags = BUILDS.get(extension.name.rpartition(".")[2], (2, []))
        if self.compiler.compiler_type == "msvc":
            # MSVC has no vector types: it gets the baseline alone, one double wide.
            extension.extra_compile_args = [*MSVC_FLAGS, "/DGD_LANES=1"]
        else:
            extension.extra_compile_args = [*GNU_FLAGS, *flags, f"-DGD_LANES={lanes}"]
        super().build_extension(extension)


target = os.environ.get("ARCHFLAGS") or sysconfig.get_platform()
kernels = list(BUILDS) if "x86_64" in target and "arm64" not in target else ["baseline"]
extensions = [
    Extension(
        f"gdfast._core.{name}",
        [f"src/{name}.pyx"],
        depends=sorted(path.as_posix() for path in Path("src").rglob("*.p*")),
        define_macros=[("Py_LIMITED_API", "0x030B0000")],
        py_limited_api=True,
    )
    for name in ["cpu", *kernels]
]
write_loss_dispatch(Path("build/c"))
setup(
    ext_modules=cythonize(
        extensions, build_dir="build/c", include_path=["build/c"], compiler_directives=DIRECTIVES
    ),
    cmdclass={"build_ext": BuildKernels},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
