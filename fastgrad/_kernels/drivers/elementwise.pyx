"""The driver of elementwise loops.

A `Program` is a straight-line sequence of loops, run block by block so that only its inputs and
outputs touch memory. A single op is a program of one step.
"""

cimport numpy as cnp
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.stdint cimport uintptr_t
from libc.stdlib cimport labs

from fastgrad._kernels.runtime.operands cimport use_kernels, get_kernel_type
from fastgrad._kernels.runtime.allocator cimport allocate_array
from fastgrad._kernels.drivers.copy cimport copy_into
from fastgrad._kernels.runtime.isa cimport KernelTable, lookup_kernel
from fastgrad._kernels.loops.abi cimport CACHE_LINE, CopyLoop, MapLoop, count_blocks, prefetch
from fastgrad._kernels.runtime.thread_pool cimport parallel_for
from fastgrad._kernels.runtime.views cimport is_float_array
from fastgrad._kernels.runtime.strided_iterator cimport (
    BLOCK_SIZE, CONSTANT, DENSE, STRIDED, Operand, Register, init_iterator, load_block,
    get_block_length, coalesce_axes, allocate_output, repeat_scalar)

import numpy as np

from fastgrad._kernels.reference.precision import as_reference
from fastgrad._kernels.runtime.isa import ELEMENTWISE_SPECS

cnp.import_array()

cdef enum:
    MIN_TRANSPOSE_SIZE = 1 << 15  # elements
    MIN_PREFETCH_SIZE = 1 << 17  # elements
    SMALL_SIZE = 4096  # elements; too few to use a second thread

cdef extern from *:
    """
    /* Too large for a small thread stack. The C library allocates it at a thread's first use. */
    #define SMALL_SCRATCH_BYTES (1 << 18)
    static _Thread_local char small_scratch[SMALL_SCRATCH_BYTES + 64];
    """
    enum: SMALL_SCRATCH_BYTES
    char* small_scratch

cdef KernelTable copy_mask = lookup_kernel("copy_mask")

LIMITS = MAX_OPERANDS, MAX_STEPS, MAX_OUTPUTS


cdef class Program:
    """Loops applied one after another to operands that broadcast together.

    Slots number the `inputs` and then the results of the `steps`, each of which is a `Loop` and
    the slots of its arguments. `outputs` are the distinct slots of the steps to keep.
    """

    def __init__(self, int inputs, steps=(), outputs=(), str name="elementwise"):
        cdef Step* step
        cdef Loop loop
        if not (0 < inputs <= MAX_OPERANDS and len(steps) <= MAX_STEPS
                and len(set(outputs)) == len(outputs) <= MAX_OUTPUTS
                and all([inputs <= slot < inputs + len(steps) for slot in outputs])):
            raise ValueError(f"{name}: the program is malformed, or exceeds {LIMITS}.")
        self.name = name
        self.code.inputs, self.code.length, self.code.outputs = inputs, len(steps), len(outputs)
        last_use = {slot: i for i, (_, arguments) in enumerate(steps) for slot in arguments}
        free_registers = list(range(inputs + len(steps) - 1, inputs - 1, -1))
        for i, (loop, arguments) in enumerate(steps):
            if (len(arguments) != loop.code.inputs
                    or not all([0 <= slot < inputs + i for slot in arguments])):
                raise ValueError(f"{name}: step {i} has the wrong arguments for {loop.name}.")
            step = &self.code.steps[i]
            step.loop = loop.code.steps[0].loop
            step.arguments = (*arguments, 0, 0)[:3]
            step.output = outputs.index(inputs + i) if inputs + i in outputs else -1
            step.register = free_registers.pop()  # before freeing the arguments: no overlap
            for slot in set(arguments):
                if slot >= inputs and last_use[slot] == i:
                    free_registers.append(self.code.steps[slot - inputs].register)
            self.code.nanoseconds += loop.code.nanoseconds

    cpdef list run(self, tuple operands):
        """Return the list of outputs, or None if the loops do not support the operands' dtypes."""
        outputs = self.call(operands, 0)
        return outputs if outputs is None or self.code.outputs != 1 else [outputs]

    cpdef object call(self, tuple operands, Py_ssize_t limit):
        """Like `run`, but a single output has no list. Also None if 0 < limit <= the size."""
        if len(operands) != self.code.inputs:
            raise TypeError(f"{self.name} takes {self.code.inputs} operands, not {len(operands)}.")
        cdef object outputs = self.run_small_contiguous(PySequence_Fast_ITEMS(operands))
        if outputs is not None:
            return outputs
        cdef Execution execution
        cdef int type_number = get_kernel_type(operands)
        if not type_number:
            return None
        execution.code = &self.code
        _copies = init_iterator(&execution.iterator, operands, type_number, self.name)
        coalesce_axes(&execution.iterator)
        if 0 < limit <= execution.iterator.size:
            return None
        if execution.iterator.size >= MIN_TRANSPOSE_SIZE and execution.iterator.coalesced_ndim > 1:
            _transposed = transpose_operands(&execution.iterator, operands)
        if self.code.outputs == 1:
            outputs = allocate_output(&execution.iterator)
            execution.outputs[0] = (<cnp.ndarray>outputs).data
        else:
            outputs = allocate_outputs(&execution)
        block_cost = min(execution.iterator.size, BLOCK_SIZE) * estimate_cost(&execution)
        parallel_for(run_blocks, &execution, count_blocks(execution.iterator.size, BLOCK_SIZE),
                     block_cost)
        return outputs

    cdef object run_small_contiguous(self, PyObject** operands):
        """The fast path of `call`, which skips the iterator's setup. None if it does not apply.

        It takes Python numbers and small C-contiguous arrays of one shape, each of which is boolean
        or has the same floating-point dtype.
        """
        cdef const Code* code = &self.code
        cdef PyObject* template = find_small_template(operands, code.inputs)
        if template == NULL or not (1 <= code.outputs <= 2 and use_kernels.is_on()):
            return None
        cdef Py_ssize_t size = 1
        for axis in range((<cnp.ndarray>template).ndim):
            size *= (<cnp.ndarray>template).shape[axis]
        cdef bint is_float64 = cnp.PyArray_TYPE(<cnp.ndarray>template) == cnp.NPY_DOUBLE
        cdef Py_ssize_t register_bytes = (size * (8 if is_float64 else 4) | CACHE_LINE - 1) + 1
        if (not 0 < size <= SMALL_SIZE
                or (code.inputs + code.length) * register_bytes > SMALL_SCRATCH_BYTES):
            return None

        cdef const Step* step
        cdef char* pointers[2]
        cdef const char* slots[MAX_SLOTS]
        cdef char* scratch = small_scratch
        scratch += -<uintptr_t>scratch & CACHE_LINE - 1
        # Create no list yet: that may run finalizers, and the operands are borrowed references.
        first = allocate_like(template, pointers)
        second = allocate_like(template, &pointers[1]) if code.outputs == 2 else None
        for i in range(code.inputs):
            slots[i] = scratch + i * register_bytes
            if not cnp.PyArray_CheckExact(<object>operands[i]):
                repeat_scalar(<char*>slots[i], size, <object>operands[i], is_float64)
            elif cnp.PyArray_TYPE(<cnp.ndarray>operands[i]) == cnp.NPY_BOOL:
                (<CopyLoop>copy_mask.by_dtype[is_float64])(
                    <char*>slots[i], 0, (<cnp.ndarray>operands[i]).data, 1, size, 0, 1)
            else:
                slots[i] = (<cnp.ndarray>operands[i]).data
        for i in range(code.length):
            step = &code.steps[i]
            slots[code.inputs + i] = run_step(
                step, is_float64, size, slots,
                pointers[step.output] if step.output >= 0
                else scratch + step.register * register_bytes)
        return first if second is None else [first, second]


cdef class Loop(Program):
    """The compiled elementwise kernel `name`, which is a program of one step.

    `reference` is its NumPy implementation, for other dtypes and devices. A Loop that is only a
    step of a Program needs none.
    """

    def __init__(self, str name, reference=None):
        arity, self.code.nanoseconds = ELEMENTWISE_SPECS[name]
        self.name, self.reference = name, reference
        self.fallback = as_reference(self._apply_promoted)
        self.code.inputs, self.code.length, self.code.outputs = arity, 1, 1
        self.code.steps[0].loop = lookup_kernel(name)
        self.code.steps[0].arguments = (*range(arity), 0, 0)[:3]

    cpdef object apply(self, tuple operands):
        output = self.call(operands, 0)
        return self.fallback(*operands) if output is None else output

    def __call__(self, *operands):
        return self.apply(operands)

    def _apply_promoted(self, *operands):
        # Half-precision operands arrive as float32, which the kernel supports.
        output = self.call(operands, 0)
        return self.reference(*operands) if output is None else output


cdef Loop add_loop = Loop("add")


cdef inline PyObject* find_small_template(PyObject** operands, int count) noexcept:
    """A floating-point operand, or NULL unless all have the fast path's types and layout."""
    cdef PyObject* template = NULL
    cdef PyObject* previous = NULL
    cdef PyObject* x
    for i in range(count):
        x = operands[i]
        if type(<object>x) is float or type(<object>x) is int:
            continue
        if not (cnp.PyArray_CheckExact(<object>x) and cnp.PyArray_ISCARRAY_RO(<cnp.ndarray>x)):
            return NULL
        if previous:
            if (<cnp.ndarray>x).ndim != (<cnp.ndarray>previous).ndim:
                return NULL
            for axis in range((<cnp.ndarray>x).ndim):
                if (<cnp.ndarray>x).shape[axis] != (<cnp.ndarray>previous).shape[axis]:
                    return NULL
        previous = x
        if cnp.PyArray_TYPE(<cnp.ndarray>x) != cnp.NPY_BOOL:
            if not is_float_array(<cnp.ndarray>x) or template and (
                    cnp.PyArray_TYPE(<cnp.ndarray>x) != cnp.PyArray_TYPE(<cnp.ndarray>template)):
                return NULL
            template = x
    return template


cdef inline object allocate_like(PyObject* template, char** pointer):
    output = allocate_array((<cnp.ndarray>template).ndim, (<cnp.ndarray>template).shape,
                            cnp.PyArray_TYPE(<cnp.ndarray>template), NULL)
    pointer[0] = output.data
    return output


cdef inline char* run_step(
    const Step* step, bint is_float64, Py_ssize_t n, const char** slots, char* result,
) noexcept nogil:
    (<MapLoop>step.loop.by_dtype[is_float64])(
        n, result, slots[step.arguments[0]], slots[step.arguments[1]], slots[step.arguments[2]])
    return result


cdef list transpose_operands(StridedIterator* iterator, tuple operands):
    """Make tiled copies of operands whose innermost stride is at least a cache line."""
    cdef list copies = []
    cdef Operand* operand
    cdef int last = iterator.coalesced_ndim - 1
    for i in range(iterator.operand_count):
        operand = &iterator.operands[i]
        if (operand.access == STRIDED
                and labs(operand.strides[last]) * iterator.itemsize >= CACHE_LINE
                and cnp.PyArray_SIZE(operands[i]) == iterator.size
                and (not operand.is_mask or cnp.PyArray_ISONESEGMENT(operands[i]))):
            transposed, x = allocate_output(iterator), operands[i]
            if operand.is_mask:  # the tiled copy takes floats; this cast keeps the layout
                x = add_loop.call((x, np.zeros((), transposed.dtype)), 0)
            copy_into(transposed, x)
            operand.data, operand.access, operand.is_mask = transposed.data, DENSE, False
            copies.append(transposed)
    return copies


cdef list allocate_outputs(Execution* execution):
    cdef list outputs = [None] * execution.code.outputs
    for i in range(execution.code.outputs):
        outputs[i] = output = allocate_output(&execution.iterator)
        execution.outputs[i] = output.data
    return outputs


cdef double estimate_cost(const Execution* execution) noexcept:
    cdef double float32_cost = execution.code.nanoseconds + 0.04 * execution.code.inputs
    return float32_cost * (1 + execution.iterator.is_float64)


cdef void load_constants(const Execution* execution, char* scratch) noexcept nogil:
    """Fill the registers of constant operands. Call it before `evaluate_block`."""
    cdef Py_ssize_t length = min(execution.iterator.size, <Py_ssize_t>BLOCK_SIZE)
    for i in range(execution.code.inputs):
        (<Register*>scratch)[i].broadcast_count = 0
        if execution.iterator.operands[i].access == CONSTANT:
            load_block(&execution.iterator, i, 0, length, <Register*>scratch + i)


cdef int collect_prefetch_pointers(
    const Execution* execution, Py_ssize_t start, const char** pointers,
) noexcept nogil:
    """Store the address of element `start` of each dense operand and output; return the count."""
    cdef int count = 0
    cdef Py_ssize_t offset = start * execution.iterator.itemsize
    for i in range(execution.code.inputs):
        if execution.iterator.operands[i].access == DENSE:
            pointers[count] = execution.iterator.operands[i].data + offset
            count += 1
    for i in range(execution.code.outputs):
        pointers[count] = execution.outputs[i] + offset
        count += 1
    return count


cdef const char* evaluate_block(
    const Execution* execution, Py_ssize_t start, Py_ssize_t n, char* scratch,
) noexcept nogil:
    """Run the program on n <= BLOCK_SIZE elements from `start`, and return its last slot."""
    cdef const char* slots[MAX_SLOTS]
    cdef const Step* step
    cdef char* result
    cdef int inputs = execution.code.inputs, pointer_count = 0
    cdef const char* next_block[MAX_OPERANDS + MAX_OUTPUTS]
    cdef Py_ssize_t prefetched_bytes = 0, bytes_per_step = 0
    cdef Py_ssize_t length = n * execution.iterator.itemsize
    if execution.code.length > 1 and execution.iterator.size >= MIN_PREFETCH_SIZE:
        pointer_count = collect_prefetch_pointers(execution, start + n, next_block)
        bytes_per_step = count_blocks(length, execution.code.length * CACHE_LINE) * CACHE_LINE
    for i in range(inputs):
        slots[i] = (<Register*>scratch)[i].block
        if execution.iterator.operands[i].access == DENSE:
            slots[i] = execution.iterator.operands[i].data + start * execution.iterator.itemsize
        elif execution.iterator.operands[i].access != CONSTANT:
            slots[i] = load_block(&execution.iterator, i, start, n, <Register*>scratch + i)
    for i in range(execution.code.length):
        # Most steps use only registers, so the hardware prefetcher would miss the next block.
        while prefetched_bytes < min((i + 1) * bytes_per_step, length):
            for j in range(pointer_count):
                prefetch(next_block[j] + prefetched_bytes)
            prefetched_bytes += CACHE_LINE
        step = &execution.code.steps[i]
        if step.output < 0:
            result = (<Register*>scratch)[step.register].block
        else:
            result = execution.outputs[step.output] + start * execution.iterator.itemsize
        slots[inputs + i] = run_step(step, execution.iterator.is_float64, n, slots, result)
    return slots[inputs + execution.code.length - 1]


cdef void run_blocks(void* job, Py_ssize_t first, Py_ssize_t last, char* scratch) noexcept nogil:
    cdef const Execution* execution = <const Execution*>job
    cdef Py_ssize_t n, start = first * BLOCK_SIZE
    cdef Py_ssize_t stop = min(last * BLOCK_SIZE, execution.iterator.size)
    load_constants(execution, scratch)
    while start < stop:
        n = min(get_block_length(&execution.iterator, start), stop - start)
        evaluate_block(execution, start, n, scratch)
        start += n
