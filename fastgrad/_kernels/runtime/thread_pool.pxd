cdef enum:
    MAX_TASK_NS = 50000000  # a task cannot be interrupted

# Work on the items from `start` to `stop`, with SCRATCH_BYTES of memory that no other task holds.
# The result must not depend on how the items are grouped into calls.
ctypedef void (*Task)(void* job, Py_ssize_t start, Py_ssize_t stop, char* scratch) noexcept nogil

# Call with the GIL. `nanoseconds` is a rough cost of one item on one core.
cdef int parallel_for(Task task, void* job, Py_ssize_t item_count, double nanoseconds) except -1
cdef int choose_thread_count(double nanoseconds) except -1
