"""Recurrent layers. Each thread runs all time steps for its samples, so no barrier is needed."""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.string cimport memcpy
from numpy cimport ndarray, npy_intp

from fastgrad._kernels.runtime.operands cimport (
    get_element_stride, get_float_type, get_kernel_type, require_aligned_array)
from fastgrad._kernels.runtime.allocator cimport empty, allocate_array
from fastgrad._kernels.drivers.copy cimport require_contiguous
from fastgrad._kernels.runtime.isa cimport KernelTable, lookup_kernel, get_lane_count
from fastgrad._kernels.loops.abi cimport MR, MatrixView, Range, count_blocks
from fastgrad._kernels.loops.recurrent_abi cimport (
    ELMAN, GRU, LSTM, MAX_GATES, PackLoop, PackedWeights, StepLoop, RecurrentArgs, GateWeights)
from fastgrad._kernels.runtime.thread_pool cimport MAX_TASK_NS, parallel_for, choose_thread_count

cnp.import_array()

cdef enum:
    MAX_GROUP_ROWS = 96  # samples whose gates stay in the cache between the GEMMs and the cell

cdef enum Role:  # in the order of the columns of the `inputs` residual
    FROM_X
    BIAS
    FROM_H

cdef struct RecurrentJob:
    RecurrentArgs args
    StepLoop loop
    Py_ssize_t group_count
    Py_ssize_t first_step
    Py_ssize_t steps
    Py_ssize_t direction

cdef KernelTable forward_loop = lookup_kernel("recurrent_forward")
cdef KernelTable backward_loop = lookup_kernel("recurrent_backward")
cdef KernelTable pack_loop = lookup_kernel("pack_weights")

cdef dict CELLS = {"RNN": ELMAN, "LSTM": LSTM, "GRU": GRU}
# The gate and the role of each of a cell's weights, in the order in which they are passed.
WEIGHT_LAYOUTS = {
    "RNN": ((0, FROM_X), (0, BIAS), (0, FROM_H)),
    "LSTM": tuple([(gate, role) for gate in range(4) for role in range(3)]),
    "GRU": ((0, FROM_X), (0, BIAS), (1, FROM_X), (1, BIAS), (1, FROM_H),
            (2, FROM_X), (2, BIAS), (2, FROM_H), (3, BIAS), (3, FROM_H)),
}


cdef void run_groups(
    void* arguments, Py_ssize_t start, Py_ssize_t stop, char* scratch,
) noexcept nogil:
    cdef const RecurrentJob* job = <const RecurrentJob*>arguments
    cdef Py_ssize_t batch = job.args.batch
    for group in range(start, stop):
        for i in range(job.steps):
            job.loop(&job.args, job.first_step + i * job.direction,
                     batch * group // job.group_count, batch * (group + 1) // job.group_count,
                     scratch)


cdef ndarray allocate_matrix(Py_ssize_t rows, Py_ssize_t columns, int type_number):
    cdef npy_intp[2] shape = [rows, columns]
    return allocate_array(2, shape, type_number, NULL)


cdef ndarray copy_state(str cell, state, ndarray h, int type_number):
    """Copy a state or its gradient, for the loops to update in place. It must have h's shape."""
    cdef ndarray source = require_contiguous(state, type_number)
    if h is not None and not cnp.PyArray_SAMESHAPE(source, h):
        raise ValueError(f"{cell}: the states have shapes {(<object>h).shape} and {state.shape}.")
    cdef ndarray target = allocate_array(source.ndim, source.shape, type_number, NULL)
    memcpy(target.data, source.data, cnp.PyArray_NBYTES(source))
    return target


cdef ndarray pack_weights(
    GateWeights* weights, Py_ssize_t rows, Py_ssize_t size, bint is_transposed, int type_number,
):
    """Concatenate the gates' matrices, so that a step needs one GEMM for them all."""
    cdef bint is_float64 = type_number == cnp.NPY_DOUBLE
    cdef Range gates = weights.gates, all_rows = Range(0, rows), columns
    cdef Py_ssize_t width = (gates.stop - gates.start) * size, lanes = get_lane_count(is_float64)
    cdef Py_ssize_t k = width if is_transposed else rows, n = rows if is_transposed else width
    cdef ndarray buffer = allocate_matrix(k, count_blocks(n, lanes) * lanes, type_number)
    weights.panels = PackedWeights(buffer.data, k, n)
    for gate in range(gates.start, gates.stop):
        columns = Range((gate - gates.start) * size, (gate - gates.start + 1) * size)
        (<PackLoop>pack_loop.by_dtype[is_float64])(
            &weights.panels, &weights.matrices[gate], columns if is_transposed else all_rows,
            all_rows if is_transposed else columns, NULL)
    return buffer


cdef list bind_weights(
    RecurrentArgs* args, str cell, tuple weights, Py_ssize_t steps, bint is_transposed,
    int type_number,
):
    """Point `args` at `weights`, and return the arrays that must outlive the loops."""
    cdef GateWeights* target
    cdef ndarray w, biases = allocate_matrix(args.gates, args.size, type_number)
    cdef int gate, role
    cdef tuple layout = WEIGHT_LAYOUTS[cell]
    if len(weights) != len(layout):
        raise ValueError(f"{cell}: expected {len(layout)} weights, not {len(weights)}.")
    cdef list buffers = [biases]
    args.biases = biases.data
    args.input_weights.gates = args.hidden_weights.gates = Range(args.gates, 0)
    args.input_weights.panels.data = args.hidden_weights.panels.data = NULL
    for i in range(len(layout)):
        gate, role = <tuple>layout[i]
        w = (require_contiguous(weights[i], type_number) if role == BIAS
             else require_aligned_array(weights[i], type_number))
        if not (w.ndim == (1 if role == BIAS else 2) and w.shape[w.ndim - 1] == args.size
                and w.shape[0] == (args.in_size if role == FROM_X else args.size)):
            raise ValueError(
                f"{cell}: x has {args.in_size} features and the state {args.size}, "
                f"which do not match weights of shape {(<object>w).shape}.")
        if role == BIAS:
            memcpy(biases.data + gate * biases.strides[0], w.data, biases.strides[0])
            continue
        buffers.append(w)
        target = &args.hidden_weights if role == FROM_H else &args.input_weights
        target.gates = Range(min(target.gates.start, gate), gate + 1)
        target.matrices[gate] = MatrixView(w.data, get_element_stride(w, is_transposed),
                                           get_element_stride(w, not is_transposed), NULL, NULL)
    # A GEMM with few rows reads untransposed weights in place, so packing would gain nothing.
    if steps > 2 and (is_transposed or args.batch > MR):
        buffers.append(
            pack_weights(&args.hidden_weights, args.size, args.size, is_transposed, type_number))
        if args.x:
            buffers.append(pack_weights(
                &args.input_weights, args.in_size, args.size, is_transposed, type_number))
    return buffers


cdef int run_steps(
    RecurrentJob* job, str cell, tuple weights, Py_ssize_t steps, bint is_backward, int type_number,
) except -1:
    cdef RecurrentArgs* args = &job.args
    _buffers = bind_weights(args, cell, weights, steps, is_backward, type_number)
    cdef KernelTable loop = backward_loop if is_backward else forward_loop
    cdef bint is_float64 = type_number == cnp.NPY_DOUBLE
    cdef double step_nanoseconds = (1 + is_float64) * args.batch * args.gates * args.size * (
        0.015 * (args.in_size + args.size) + 0.3)
    # Every additional thread must load all weights, which only a longer job amortizes.
    cdef Py_ssize_t threads = choose_thread_count(step_nanoseconds * steps / 1.5)
    job.group_count = min(threads * count_blocks(args.batch, threads * MAX_GROUP_ROWS), args.batch)
    job.loop, job.direction = <StepLoop>loop.by_dtype[is_float64], -1 if is_backward else 1
    cdef Py_ssize_t completed = 0
    while completed < steps:
        PyErr_CheckSignals()
        job.first_step = steps - 1 - completed if is_backward else completed
        job.steps = <Py_ssize_t>min(1 + MAX_TASK_NS / step_nanoseconds, steps - completed)
        parallel_for(run_groups, job, job.group_count,
                     step_nanoseconds * job.steps / job.group_count)
        completed += job.steps
    return 0


cdef int init_args(RecurrentArgs* args, str cell, ndarray h, Py_ssize_t in_size) except -1:
    if not (h.ndim and cnp.PyArray_SIZE(h) and in_size > 0):
        raise ValueError(
            f"{cell}: the kernel needs non-empty arrays, but h.shape={(<object>h).shape} and "
            f"in_size={in_size}.")
    args.cell = CELLS[cell]
    args.gates = 1 if args.cell == ELMAN else MAX_GATES
    args.in_size, args.size = in_size, h.shape[h.ndim - 1]
    args.batch = cnp.PyArray_SIZE(h) // args.size
    args.x, args.y, args.h, args.c = NULL, NULL, h.data, NULL
    return 0


cdef inline Py_ssize_t count_activations(const RecurrentArgs* args) noexcept:
    return (args.gates + (args.cell == LSTM)) * args.size


def forward(str cell, bint is_sequence, bint saves_steps, tuple arrays):
    """Run `cell` on `arrays`: x, the states and the weights.

    If `is_sequence`, the first axis of x is time, and the first output is h at every step. The
    final states follow and, if `saves_steps`, the `inputs` and `activations` for `backward`.
    """
    cdef RecurrentJob job
    cdef RecurrentArgs* args = &job.args
    cdef int type_number = get_kernel_type(arrays) or cnp.NPY_DOUBLE
    cdef ndarray y, c, x = require_contiguous(arrays[0], type_number)
    cdef ndarray h = copy_state(cell, arrays[1], None, type_number)
    cdef bint is_compatible = x.ndim == h.ndim + is_sequence and cnp.PyArray_SIZE(x) > 0
    for axis in range(h.ndim - 1 if is_compatible else 0):
        is_compatible &= x.shape[axis + is_sequence] == h.shape[axis]
    if not (is_compatible and h.ndim):
        raise ValueError(
            f"{cell}: x of shape {(<object>x).shape} does not match a state of shape "
            f"{(<object>h).shape}.")
    init_args(args, cell, h, x.shape[x.ndim - 1])
    cdef Py_ssize_t steps = x.shape[0] if is_sequence else 1
    cdef Py_ssize_t rows = args.batch * (steps if saves_steps else 1)
    cdef ndarray inputs = allocate_matrix(rows if saves_steps else 0, args.in_size + 1 + args.size,
                                          type_number)
    cdef ndarray activations = allocate_matrix(rows, count_activations(args), type_number)
    args.x, args.inputs, args.activations = x.data, inputs.data, activations.data
    args.saves_steps = saves_steps
    cdef tuple outputs = (h,)
    if args.cell == LSTM:
        c = copy_state(cell, arrays[2], h, type_number)
        args.c, outputs = c.data, (h, c)
    weights = arrays[1 + len(outputs):]
    if is_sequence:
        y = empty((steps, *(<object>h).shape), h.descr)
        args.y, outputs = y.data, (y,) + outputs
    run_steps(&job, cell, weights, steps, False, type_number)
    return outputs + (inputs, activations) if saves_steps else outputs


def backward(
    str cell, bint is_sequence, bint with_gx, tuple gys, saved_inputs, saved_activations,
    tuple weights,
):
    """Return the gradients of x (if `with_gx`) and of the states, `inputs`, and the gate gradients.

    ``inputs.T @ gate_gradients`` holds the gradients of all weights.
    """
    cdef RecurrentJob job
    cdef RecurrentArgs* args = &job.args
    cdef int type_number = get_float_type(saved_activations) or cnp.NPY_DOUBLE
    cdef ndarray inputs = require_contiguous(saved_inputs, type_number)
    cdef ndarray activations = require_contiguous(saved_activations, type_number)
    cdef ndarray gx, gy, gc, gh = copy_state(cell, gys[<int>is_sequence], None, type_number)
    init_args(args, cell, gh, len(weights[0]))
    cdef Py_ssize_t steps = len(gys[0]) if is_sequence else 1, rows = steps * args.batch
    if (cnp.PyArray_SIZE(inputs) != rows * (args.in_size + 1 + args.size)
            or cnp.PyArray_SIZE(activations) != rows * count_activations(args)
            or (is_sequence and gys[0].size != rows * args.size)):
        raise ValueError(f"{cell}: the gradients do not match the residuals of the forward pass.")
    cdef ndarray gate_gradients = allocate_matrix(rows, args.gates * args.size, type_number)
    args.inputs, args.activations = inputs.data, activations.data
    args.gate_gradients = gate_gradients.data
    cdef tuple outputs = (gh, inputs, gate_gradients)
    if args.cell == LSTM:
        gc = copy_state(cell, gys[is_sequence + 1], gh, type_number)
        args.c, outputs = gc.data, (gh, gc, inputs, gate_gradients)
    if is_sequence:
        gy = require_contiguous(gys[0], type_number)
        args.y = gy.data
    if with_gx:
        gx = empty((*gys[0].shape[:gh.ndim + is_sequence - 1], args.in_size), gh.descr)
        args.x, outputs = gx.data, (gx,) + outputs
    run_steps(&job, cell, weights, steps, True, type_number)
    return outputs
