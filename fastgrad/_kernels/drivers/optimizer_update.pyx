"""The driver of optimizer updates."""

cimport numpy as cnp
from libc.math cimport pow, sqrt
from libc.stdint cimport int64_t
from numpy cimport ndarray

from fastgrad._kernels.drivers.copy cimport copy_into
from fastgrad._kernels.loops.abi cimport UpdateLoop, count_blocks
from fastgrad._kernels.runtime.allocator cimport empty_like
from fastgrad._kernels.runtime.isa cimport lookup_kernel
from fastgrad._kernels.runtime.operands cimport get_kernel_type_of
from fastgrad._kernels.runtime.thread_pool cimport parallel_for
from fastgrad._kernels.runtime.views cimport have_same_float_spec

from fastgrad._kernels.devices import to_host
from fastgrad._kernels.reference import optimizers as reference

cnp.import_array()

cdef enum:
    BLOCK_SIZE = 1024
    DECAY_BLOCK_SIZE = 256  # small enough that the update finds the decayed gradient in L1
    MAX_HYPERPARAMETERS = 8
    MAX_BUFFERS = 2

cdef struct UpdateJob:
    UpdateLoop loop
    UpdateLoop decay_loop  # SGD with the parameter and the gradient swapped; or NULL
    double decay_lr
    Py_ssize_t size
    Py_ssize_t itemsize
    char* arrays[2 + MAX_BUFFERS]  # the parameter, its gradient and its state buffers
    double hyperparameters[MAX_HYPERPARAMETERS]


cdef void update_blocks(
    void* arguments, Py_ssize_t first_block, Py_ssize_t stop_block, char* scratch,
) noexcept nogil:
    cdef const UpdateJob* job = <const UpdateJob*>arguments
    cdef Py_ssize_t start = first_block * BLOCK_SIZE, stop = min(stop_block * BLOCK_SIZE, job.size)
    cdef Py_ssize_t count, offset
    while start < stop:
        count, offset = stop - start, start * job.itemsize
        param, grad = job.arrays[0] + offset, job.arrays[1] + offset
        if job.decay_loop:
            count = min(count, <Py_ssize_t>DECAY_BLOCK_SIZE)
            job.decay_loop(count, grad, param, NULL, NULL, &job.decay_lr)
        job.loop(
            count, param, grad, job.arrays[2] + offset, job.arrays[3] + offset, job.hyperparameters)
        start += count


cdef bint has_same_layout(x, ndarray template) noexcept:
    if not (cnp.PyArray_Check(x) and cnp.PyArray_TYPE(x) == cnp.PyArray_TYPE(template)
            and cnp.PyArray_ISBEHAVED(x) and cnp.PyArray_SAMESHAPE(x, template)):
        return False
    for axis in range(template.ndim):
        if template.shape[axis] > 1 and (<ndarray>x).strides[axis] != template.strides[axis]:
            return False
    return True


cdef int64_t increment_step_count(step_count) except -1:
    cdef int64_t* count
    if (type(step_count) is ndarray and cnp.PyArray_TYPE(step_count) == cnp.NPY_INT64
            and cnp.PyArray_ISBEHAVED(step_count) and cnp.PyArray_SIZE(step_count) == 1):
        count = <int64_t*>cnp.PyArray_DATA(step_count)
        count[0] += 1
        return count[0]
    step_count += 1
    return step_count.item()


cdef class UpdateRule:
    """An in-place update of parameters, each with `buffer_count` state arrays of its own shape.

    With `has_step_count`, a one-element step count follows the buffers. The hyperparameters then
    start with (lr, beta1, beta2), and `lr` is multiplied by Adam's bias correction for that count.
    """

    def __init__(self, str name, int buffer_count=0, bint has_step_count=False):
        if not 0 <= buffer_count <= MAX_BUFFERS:
            raise ValueError(f"UpdateRule: buffer_count must be 0 to 2, not {buffer_count}.")
        self.kernel, self.reference_impl = lookup_kernel(name), getattr(reference, name)
        self.buffer_count, self.has_step_count = buffer_count, has_step_count
        self.operand_count = 2 + buffer_count + has_step_count

    def apply(self, hyperparameters, tuple arrays, bint has_weight_decay=False):
        """Update each (param, grad, *state) group in `arrays`, or raise before any write.

        With `has_weight_decay`, first add ``hyperparameters[-1] * param`` to `grad`.
        """
        if type(hyperparameters) is not ndarray:
            hyperparameters = to_host(hyperparameters)
        cdef ndarray vector = cnp.PyArray_FROMANY(
            hyperparameters, cnp.NPY_DOUBLE, 1, 1, cnp.NPY_ARRAY_CARRAY_RO)
        cdef const double* values = <const double*>vector.data
        cdef Py_ssize_t count = vector.shape[0] - has_weight_decay
        cdef Py_ssize_t i, group_count = len(arrays) // self.operand_count
        if not 0 < count <= MAX_HYPERPARAMETERS or len(arrays) % self.operand_count:
            raise ValueError(
                f"update: expected 1 to 8 hyperparameters and {self.operand_count} arrays per "
                f"parameter, but got {count} hyperparameters and {len(arrays)} arrays.")
        for i in range(group_count):
            param, grad = arrays[i * self.operand_count], arrays[i * self.operand_count + 1]
            if not (have_same_float_spec(param, grad) and cnp.PyArray_ISWRITEABLE(param)):
                reference.check_operands(param, grad)
        cdef double weight_decay = values[count] if has_weight_decay else 0
        for i in range(group_count):
            self.update_one(arrays, i * self.operand_count, values, count, weight_decay)

    cdef int update_one(self, tuple arrays, Py_ssize_t offset, const double* hyperparameters,
                        Py_ssize_t hyperparameter_count, double weight_decay) except -1:
        cdef UpdateJob job
        cdef Py_ssize_t i
        cdef double step
        param, grad = arrays[offset], arrays[offset + 1]
        cdef int type_number = get_kernel_type_of(param)
        job.decay_lr = -weight_decay
        if weight_decay and not (
                type_number and cnp.PyArray_ISONESEGMENT(param) and has_same_layout(grad, param)):
            sgd_rule.update_one((grad, param), 0, &job.decay_lr, 1, 0)
            weight_decay = 0
        for i in range(MAX_HYPERPARAMETERS):
            job.hyperparameters[i] = hyperparameters[i] if i < hyperparameter_count else 0
        if self.has_step_count:
            step = increment_step_count(arrays[offset + self.operand_count - 1])
            job.hyperparameters[0] *= (
                sqrt(1 - pow(job.hyperparameters[2], step))
                / (1 - pow(job.hyperparameters[1], step)))
        if not type_number:
            reference.update(
                self.reference_impl, param, grad, arrays[offset + 2:offset + 2 + self.buffer_count],
                [job.hyperparameters[i] for i in range(hyperparameter_count)])
            return 0

        # The loop is flat, so an array in any other layout passes through a temporary.
        cdef ndarray contiguous
        cdef ndarray template = param if cnp.PyArray_ISONESEGMENT(param) else empty_like(param)
        cdef list temporaries = None  # (the array to copy back into or None, the temporary)
        job.arrays[2] = job.arrays[3] = template.data
        for i in range(2 + self.buffer_count):
            array = arrays[offset + i]
            if has_same_layout(array, template):
                contiguous = array
            else:
                contiguous = empty_like(template)
                copy_into(contiguous, array)
                temporaries = [*(temporaries or ()), (None if i == 1 else array, contiguous)]
            job.arrays[i] = contiguous.data
        cdef bint is_float64 = type_number == cnp.NPY_DOUBLE
        job.loop = <UpdateLoop>self.kernel.by_dtype[is_float64]
        job.decay_loop = <UpdateLoop>sgd_rule.kernel.by_dtype[is_float64] if weight_decay else NULL
        job.size, job.itemsize = cnp.PyArray_SIZE(template), cnp.PyArray_ITEMSIZE(template)
        parallel_for(update_blocks, &job, count_blocks(job.size, BLOCK_SIZE),
                     BLOCK_SIZE * job.itemsize * (0.04 + 0.06 * self.buffer_count))
        for array, contiguous in temporaries or ():
            if array is not None:
                copy_into(array, contiguous)
        return 0


cdef UpdateRule sgd_rule = UpdateRule("sgd")
SGD_RULE = sgd_rule
