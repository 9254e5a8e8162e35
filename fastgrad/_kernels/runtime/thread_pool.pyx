"""The thread pool.

The caller publishes a job as a range of chunks and then claims chunks like any worker, so it never
waits for a thread that has yet to wake. It claims from the front and the workers from the back,
which tends to keep each part of an array in the same core's cache from one op to the next.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.pythread cimport (
    WAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_release_lock,
    PyThread_start_new_thread, PyThread_type_lock)
from libc.stdint cimport int64_t
from posix.stdlib cimport posix_memalign
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

from fastgrad._kernels.loops.abi cimport CACHE_LINE, SCRATCH_BYTES

import operator
import os

from fastgrad._kernels.runtime.cpu_count import get_default_thread_count


cdef extern from * nogil:
    """
    #include <sched.h>
    #define load_atomic(p) __atomic_load_n(p, __ATOMIC_SEQ_CST)
    #define exchange_atomic(p, v) __atomic_exchange_n(p, v, __ATOMIC_SEQ_CST)
    #define add_atomic(p, v) __atomic_add_fetch(p, v, __ATOMIC_SEQ_CST)
    #define compare_and_swap(p, old, new) __sync_bool_compare_and_swap(p, old, new)
    #if defined(__x86_64__)
    #define cpu_relax() __builtin_ia32_pause()
    #define get_float_mode() (__builtin_ia32_stmxcsr() & ~0x3f) /* without the exception flags */
    #define set_float_mode(mode) __builtin_ia32_ldmxcsr(*(mode))
    typedef unsigned FloatMode;
    #else
    #include <fenv.h>
    #define cpu_relax() __asm__ volatile("" ::: "memory")
    #define get_float_mode() ({ fenv_t mode; fegetenv(&mode); mode; })
    #define set_float_mode(mode) fesetenv(mode)
    typedef fenv_t FloatMode;
    #endif
    """
    int64_t load_atomic(int64_t* address)
    int64_t exchange_atomic(int64_t* address, int64_t value)
    int64_t add_atomic(int64_t* address, int64_t amount)
    bint compare_and_swap(int64_t* address, int64_t old, int64_t new)
    void cpu_relax()
    ctypedef struct FloatMode:  # rounding, and the treatment of subnormal numbers
        pass
    FloatMode get_float_mode()
    void set_float_mode(FloatMode* mode)
    int sched_yield()


cdef enum:
    MAX_THREADS = 256
    MIN_CHUNK_NS = 3000
    MAX_CHUNK_NS = 2000000
    SPIN_NS = 30000
    SLEEP_AFTER_NS = 300000  # of polling for a job
    SIGNAL_INTERVAL_NS = 50000000

cdef struct Job:
    char padding_before[CACHE_LINE]  # idle workers poll a job, so avoid false sharing
    Task task
    void* arguments
    FloatMode float_mode  # the caller's
    Py_ssize_t item_count
    Py_ssize_t chunk_count
    int64_t unclaimed  # the range of chunks: its start in the high half, its end in the low half
    int64_t unfinished
    char padding_after[CACHE_LINE]

cdef struct Worker:
    int64_t index
    int64_t is_sleeping
    PyThread_type_lock wake_lock
    char* scratch

cdef Job shared_job
cdef Worker workers[MAX_THREADS]
cdef int64_t thread_count = 0  # chosen at first use
cdef int64_t is_busy = 0  # the caller that sets it owns `shared_job`, `workers` and `worker_count`
cdef int worker_count = 0
cdef cython.pymutex scratch_lock
cdef char* scratch_free_list = NULL  # linked through each block's first bytes


cdef int64_t get_time_ns() noexcept nogil:
    cdef timespec time
    clock_gettime(CLOCK_MONOTONIC, &time)
    return <int64_t>time.tv_sec * 1000000000 + time.tv_nsec


cdef inline bint has_chunks(int64_t unclaimed) noexcept nogil:
    return unclaimed >> 32 < unclaimed & 0x7fffffff


cdef Py_ssize_t claim_chunk(Job* job, bint from_front) noexcept nogil:
    """Return the index of a claimed chunk, or -1. The job cannot end before it is finished."""
    cdef int64_t unclaimed = load_atomic(&job.unclaimed)
    cdef int64_t step = <int64_t>1 << 32 if from_front else -1
    while has_chunks(unclaimed):
        if compare_and_swap(&job.unclaimed, unclaimed, unclaimed + step):
            return unclaimed >> 32 if from_front else (unclaimed & 0x7fffffff) - 1
        unclaimed = load_atomic(&job.unclaimed)
    return -1


cdef bint run_chunk(Job* job, bint from_front, char* scratch) noexcept nogil:
    cdef Py_ssize_t chunk = claim_chunk(job, from_front)
    if chunk < 0:
        return False
    cdef Py_ssize_t size = job.item_count // job.chunk_count
    cdef Py_ssize_t remainder = job.item_count % job.chunk_count
    cdef Py_ssize_t start = chunk * size + min(chunk, remainder)
    if not from_front:  # a worker
        set_float_mode(&job.float_mode)
    job.task(job.arguments, start, start + size + (chunk < remainder), scratch)
    add_atomic(&job.unfinished, -1)
    return True


cdef void run_worker(void* argument) noexcept nogil:
    cdef Worker* worker = <Worker*>argument
    cdef int64_t idle_since = get_time_ns()
    while True:
        if (has_chunks(load_atomic(&shared_job.unclaimed))
                and worker.index + 1 < load_atomic(&thread_count)
                and run_chunk(&shared_job, False, worker.scratch)):
            idle_since = get_time_ns()
        elif get_time_ns() - idle_since < SPIN_NS:
            cpu_relax()
        elif get_time_ns() - idle_since < SLEEP_AFTER_NS:
            sched_yield()  # on a busy machine, the caller may be waiting for this core
        else:
            # A job published just after this worker's last poll waits for the caller alone.
            exchange_atomic(&worker.is_sleeping, 1)
            PyThread_acquire_lock(worker.wake_lock, WAIT_LOCK)
            idle_since = get_time_ns()


cdef char* acquire_scratch() except NULL:
    global scratch_free_list
    with scratch_lock:
        scratch = scratch_free_list
        if scratch:
            scratch_free_list = (<char**>scratch)[0]
    if not scratch and posix_memalign(<void**>&scratch, 64, SCRATCH_BYTES):
        raise MemoryError
    return scratch


cdef void release_scratch(char* scratch) noexcept:
    global scratch_free_list
    with scratch_lock:
        (<char**>scratch)[0] = scratch_free_list
        scratch_free_list = scratch


cdef int start_workers() except -1:
    global worker_count
    cdef Worker* worker
    while worker_count + 1 < thread_count:
        worker = &workers[worker_count]
        worker.index, worker.is_sleeping, worker.scratch = worker_count, 0, acquire_scratch()
        worker.wake_lock = PyThread_allocate_lock()
        if not worker.wake_lock:
            raise MemoryError
        PyThread_acquire_lock(worker.wake_lock, WAIT_LOCK)
        if <long>PyThread_start_new_thread(run_worker, worker) == -1:
            exchange_atomic(&thread_count, worker_count + 1)  # the system allows no more
        else:
            worker_count += 1
    return 0


cdef int run_on_caller(Job* job, int helper_count, char* scratch) except -1 nogil:
    cdef int64_t last_signal_check = get_time_ns()
    cdef int spins = 0
    for i in range(helper_count):
        if load_atomic(&workers[i].is_sleeping) and exchange_atomic(&workers[i].is_sleeping, 0):
            PyThread_release_lock(workers[i].wake_lock)
    try:
        while run_chunk(job, True, scratch):
            if get_time_ns() - last_signal_check > SIGNAL_INTERVAL_NS:
                with gil:
                    PyErr_CheckSignals()
                last_signal_check = get_time_ns()
    finally:
        while claim_chunk(job, True) >= 0:  # chunks that an interrupt left over
            add_atomic(&job.unfinished, -1)
        while load_atomic(&job.unfinished):
            spins += 1
            if spins < 2000:
                cpu_relax()
            else:
                sched_yield()  # the worker may be waiting for this core
    return 0


cdef int choose_thread_count(double nanoseconds) except -1:
    """Return how many threads are worth using on that much work."""
    if nanoseconds < 2 * MIN_CHUNK_NS:
        return 1
    return <int>min(nanoseconds / MIN_CHUNK_NS, <double>get_num_threads())


cdef int parallel_for(
    Task task, void* arguments, Py_ssize_t item_count, double nanoseconds,
) except -1:
    if item_count == 0:
        return 0
    cdef double total = item_count * nanoseconds
    cdef int team_size = min(choose_thread_count(total), item_count)
    cdef char* scratch = acquire_scratch()
    if total < 2 * MIN_CHUNK_NS:
        task(arguments, 0, item_count, scratch)
        release_scratch(scratch)
        return 0

    cdef Job local_job
    # While another Python thread owns the pool, this one runs every chunk itself.
    cdef bint uses_workers = team_size > 1 and compare_and_swap(&is_busy, 0, 1)
    cdef Job* job = &shared_job if uses_workers else &local_job
    cdef double balanced = team_size * <int>min(total / (team_size * MIN_CHUNK_NS), 4.0)
    job.task, job.arguments, job.item_count = task, arguments, item_count
    job.chunk_count = <Py_ssize_t>min(
        max(balanced if uses_workers else 1, total / MAX_CHUNK_NS), item_count, 1e9)
    job.unfinished, job.float_mode = job.chunk_count, get_float_mode()
    try:
        if uses_workers:
            start_workers()
        team_size = min(team_size, worker_count + 1) if uses_workers else 1
        exchange_atomic(&job.unclaimed, job.chunk_count)
        with nogil:
            run_on_caller(job, team_size - 1, scratch)
    finally:
        if uses_workers:
            exchange_atomic(&is_busy, 0)
        release_scratch(scratch)
    return 0


cpdef int get_num_threads() except -1:
    """Return the number of threads that kernels may use.

    By default it is the least of the cores that the process may run on, its container's CPU
    quota and ``OMP_NUM_THREADS``.
    """
    if thread_count == 0:
        set_num_threads(min(get_default_thread_count(), MAX_THREADS))
    return thread_count


def set_num_threads(count):
    """Let kernels use `count` threads, from 1 to 256. Results do not depend on it."""
    if not 1 <= operator.index(count) <= MAX_THREADS:
        raise ValueError(f"set_num_threads: count must be from 1 to {MAX_THREADS}, not {count}.")
    exchange_atomic(&thread_count, count)


def _reset_after_fork():
    global worker_count, is_busy
    worker_count, is_busy, shared_job.unclaimed = 0, False, 0


os.register_at_fork(after_in_child=_reset_after_fork)
