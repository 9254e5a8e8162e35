"""Compile the Cython modules. Everything else about the package is in pyproject.toml."""

import os
import runpy
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

BUILD_DIGEST = runpy.run_path("fastgrad/_kernels/build_digest.py")
JOBS = os.cpu_count() or 1
CHECKED = bool(os.environ.get("FASTGRAD_CHECKED"))  # bounds checks, for sanitizer runs
BUILD_BASE = "build/checked" if CHECKED else "build"

FLAGS = ["-g0", "-fno-math-errno", "-fno-trapping-math", "-fno-plt"]
FLAGS += [f"-DFASTGRAD_CHECKED={CHECKED:d}"]
# Python asks for frame pointers, which cost a step of small ops a twentieth of its time.
GLUE_FLAGS = ["-O3", "-fomit-frame-pointer", "-Wno-array-bounds"]
# A short loop that straddles two cache lines can take twice as long.
LOOP_FLAGS = ["-fno-wrapv", "-Wno-psabi", "-falign-loops=32"]
if CHECKED:  # instrumented code is slow to optimise, and reports need line numbers
    GLUE_FLAGS = ["-O0", "-g1"]
    LOOP_FLAGS += ["-O1", "-g1"]
else:  # the loops vectorise only if every helper is inlined into them
    LOOP_FLAGS += ["-O3", "-DCYTHON_INLINE=inline __attribute__((always_inline))"]
AVX2 = ["-mavx2", "-mfma"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw", "-mprefer-vector-width=512"]
TARGET = (sys.platform == "darwin" and os.environ.get("ARCHFLAGS")) or sysconfig.get_platform()
if "universal" in TARGET or "arm64" in TARGET:  # a macOS binary may hold both architectures
    AVX2 = [word for flag in AVX2 for word in ("-Xarch_x86_64", flag)]
    AVX512 = [word for flag in AVX512 for word in ("-Xarch_x86_64", flag)]
INSTRUCTION_SETS = {"baseline": ["-DVECTOR_BYTES=16"]}
if any(word in TARGET for word in ("x86_64", "amd64", "universal")):
    INSTRUCTION_SETS["avx2"] = ["-DVECTOR_BYTES=32", *AVX2]
    INSTRUCTION_SETS["avx512"] = ["-DVECTOR_BYTES=64", *AVX512]

DIRECTIVES = {"language_level": 3, "auto_pickle": False}
KERNEL_DIRECTIVES = DIRECTIVES | {
    "boundscheck": CHECKED,
    "initializedcheck": CHECKED,
    "wraparound": False,
    "cdivision": True,
    "infer_types": True,
}
SHARED_UTILITY = "fastgrad._kernels._cython"


def make_extension(name: str, sources: list[str], flags: list[str]) -> Extension:
    return Extension(
        name,
        sources,
        include_dirs=[numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        extra_compile_args=FLAGS + flags,
        depends=["setup.py"],
    )


def list_extensions() -> list[Extension]:
    loops, kernels, engine = [], [make_extension(SHARED_UTILITY, [], GLUE_FLAGS)], []
    for source in BUILD_DIGEST["list_cython_sources"]():
        path = Path(os.path.relpath(source))
        name = ".".join(path.with_suffix("").parts)
        if path.suffix != ".pyx":
            continue
        if "_kernels" not in path.parts:
            engine.append(make_extension(name, [str(path)], GLUE_FLAGS))
        elif path.parent.name != "loops":
            kernels.append(make_extension(name, [str(path)], GLUE_FLAGS))
        elif path.stem in INSTRUCTION_SETS:
            loops.append(
                make_extension(name, [str(path)], LOOP_FLAGS + INSTRUCTION_SETS[path.stem])
            )
    options = {
        "build_dir": "build/checked" if CHECKED else "build/cython",
        "nthreads": JOBS,
        "shared_utility_qualified_name": SHARED_UTILITY,
    }
    return [
        *cythonize(loops + kernels, compiler_directives=KERNEL_DIRECTIVES, **options),
        *cythonize(engine, compiler_directives=DIRECTIVES | {"infer_types": True}, **options),
    ]


class Build(build_ext):
    def run(self) -> None:
        self.parallel = JOBS
        super().run()
        packages = [Path(self.build_lib, "fastgrad")]
        # From the checkout's root, Python imports the checkout and not the installed copy.
        if os.access("fastgrad/_kernels", os.W_OK):
            self.force = True  # the binaries there may be newer, yet from another kind of build
            self.copy_extensions_to_source()
            packages.append(Path("fastgrad"))
        for package in packages:
            write_digest(package)

    def build_extensions(self) -> None:
        # Under `fast`, Clang fuses a * b + c * d one way in a loop's vectors and another way in its
        # remainder, so that results would depend on where a chunk starts.
        clang = b"clang" in subprocess.check_output([*self.compiler.compiler_so, "--version"])
        for module in self.extensions:
            module.extra_compile_args.append(f"-ffp-contract={'on' if clang else 'fast'}")
        super().build_extensions()


def write_digest(package: Path) -> None:
    (package / BUILD_DIGEST["DIGEST_PATH"]).write_text(
        BUILD_DIGEST["compute_digest"](), encoding="ascii"
    )


def check_toolchain() -> None:
    """Say what to install, before Cython's work and in place of the compiler's errors."""
    if sys.platform == "win32":
        raise SystemExit("fastgrad needs GCC or Clang and a POSIX system. On Windows, use WSL.")
    compiler = (os.environ.get("CC") or sysconfig.get_config_var("CC")).split()[0]
    if not shutil.which(compiler):
        missing = f"the compiler `{compiler}`"
    elif not Path(sysconfig.get_path("include"), "Python.h").exists():
        missing = "Python.h"
    else:
        return
    raise SystemExit(
        f"fastgrad needs GCC or Clang and Python's headers to build, and {missing} was not found. "
        "Run `apt install build-essential python3-dev` on Debian and Ubuntu, "
        "`dnf install gcc python3-devel` on Fedora, or `xcode-select --install` on macOS. "
        "The variable CC chooses another compiler."
    )


if __name__ == "__main__":
    check_toolchain()
    setup(
        ext_modules=list_extensions(),
        cmdclass={"build_ext": Build},
        options={"build": {"build_base": BUILD_BASE}},
    )
