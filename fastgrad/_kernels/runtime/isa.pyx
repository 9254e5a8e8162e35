"""Choose the instruction set, and find loops in the module that was compiled for it."""

from libc.stdint cimport uintptr_t

import importlib
import os


cdef extern from *:
    """
    #if defined(__x86_64__)
    #define HAS_AVX2 (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    #define HAS_AVX512 (HAS_AVX2 && __builtin_cpu_supports("avx512f") \
        && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") \
        && __builtin_cpu_supports("avx512bw"))
    #else
    #define HAS_AVX2 0
    #define HAS_AVX512 0
    #endif
    """
    bint HAS_AVX2
    bint HAS_AVX512


SUPPORTED = ("baseline",) + ("avx2",) * <int>(HAS_AVX2 != 0) + ("avx512",) * <int>(HAS_AVX512 != 0)
ACTIVE = os.environ.get("FASTGRAD_ISA") or SUPPORTED[len(SUPPORTED) - 1]
if ACTIVE not in SUPPORTED:
    # Merely importing a module with instructions that the CPU lacks kills the process.
    raise ImportError(
        f"FASTGRAD_ISA is {ACTIVE!r}, but this CPU runs only {', '.join(SUPPORTED)}. "
        "Choose one of those, or unset it.")

cdef object loops = importlib.import_module(f"fastgrad._kernels.loops.{ACTIVE}")
cdef Py_ssize_t[2] lane_counts = loops.LANES
ELEMENTWISE_SPECS = loops.ELEMENTWISE_SPECS


cdef KernelTable lookup_kernel(str name) except *:
    cdef KernelTable table
    for is_float64 in range(2):
        table.by_dtype[is_float64] = <void*><uintptr_t>loops.ADDRESSES[name][is_float64]
    return table


cdef Py_ssize_t get_lane_count(bint is_float64) noexcept:
    return lane_counts[is_float64]
