# One time step of a recurrent layer for a range of samples, while their gates are in the cache.
# A loop here writes through two pointers at most, or the compiler would not vectorize it.

from fastgrad._kernels.loops.recurrent_abi cimport (
    GRU, LSTM, PackedWeights, RecurrentArgs, GateWeights)


cdef void pack_weights(
    const PackedWeights* panels, const MatrixView* matrix, Range rows, Range columns,
    real* dtype_tag,
) noexcept nogil:
    """Copy one gate's matrix to `rows` and `columns` of the panels, padded to whole vectors."""
    cdef Py_ssize_t width = NR_BYTES // sizeof(real), lanes = VECTOR_BYTES // sizeof(real)
    cdef Py_ssize_t first, panel_width, n, offset = columns.start
    cdef real* target
    while offset < columns.stop:
        first = offset // width * width
        panel_width = min(width, count_blocks(panels.n - first, lanes) * lanes)
        n = min(first + width, columns.stop) - offset
        target = <real*>panels.data + first * panels.k + rows.start * panel_width + offset - first
        copy_matrix(target, panel_width,
                    <const real*>matrix.data + (offset - columns.start) * matrix.column_stride,
                    get_length(rows), n, matrix.row_stride, matrix.column_stride)
        offset += n
        # Stale padding may hold subnormal numbers, which are slow.
        if offset == panels.n and first + panel_width > offset:
            clear_rows(target + n, panel_width, get_length(rows), first + panel_width - offset)


cdef Py_ssize_t UNIT_OFFSETS[KC]
fill_offsets(UNIT_OFFSETS, KC, 1)


cdef void multiply_packed_weights(
    real* c, Py_ssize_t c_stride, const real* a, Py_ssize_t a_stride, Py_ssize_t rows,
    const PackedWeights* panels, const char* bias, bint accumulate,
) noexcept nogil:
    """c = a @ panels + bias, or else c += a @ panels."""
    cdef Py_ssize_t width = NR_BYTES // sizeof(real), lanes = VECTOR_BYTES // sizeof(real)
    cdef Py_ssize_t n, height, i, column, offset
    cdef Py_ssize_t a_rows[MR_MAX]
    cdef Py_ssize_t c_rows[MR_MAX]
    cdef const real* b
    cdef MicrokernelArgs tile
    fill_offsets(a_rows, MR_MAX, a_stride)
    fill_offsets(c_rows, MR_MAX, c_stride)
    tile.a_rows, tile.a_columns, tile.c_rows, tile.bias = a_rows, UNIT_OFFSETS, c_rows, bias
    tile.panel_count, tile.panel_stride, tile.overlap = 1, 0, 0
    for panel in range(count_blocks(panels.n, width)):
        column = panel * width
        n = min(width, panels.n - column)
        tile.b_stride, offset = count_blocks(n, lanes) * lanes, 0
        while offset < panels.k:
            tile.k = min(<Py_ssize_t>KC, panels.k - offset)
            tile.accumulate, i = accumulate or offset, 0
            b = <const real*>panels.data + column * panels.k + offset * tile.b_stride
            while i < rows:
                height = choose_tile_rows(rows - i, n <= lanes)
                tile.a, tile.c = <char*>(a + i * a_stride + offset), <char*>(c + i * c_stride)
                if n % lanes:
                    run_edge_microkernel(&tile, column, b, height, n)
                else:
                    run_microkernel(&tile, column, b, height, n // lanes)
                i += height
            offset += tile.k


cdef void multiply_gate_weights(
    real* c, Py_ssize_t c_stride, const real* a, Py_ssize_t a_stride, const MatrixView* matrix,
    Py_ssize_t batch, Py_ssize_t rows, Py_ssize_t n, Py_ssize_t k, const char* bias,
    bint accumulate, real* scratch,
) noexcept nogil:
    """`multiply_packed_weights` for one gate's unpacked matrix, on `rows` of `batch` rows."""
    cdef GemmArgs args
    args.m, args.n, args.k, args.accumulate = batch, n, k, accumulate
    args.a, args.b = MatrixView(<char*>a, a_stride, 1, NULL, NULL), matrix[0]
    args.c = MatrixView(<char*>c, c_stride, 1, NULL, NULL)
    args.bias = bias  # ignored if `accumulate` is set
    gemm(&args, Range(0, rows), Range(0, n), Range(0, k), scratch)


cdef void add_to_gates(
    real* activations, Py_ssize_t stride, const RecurrentArgs* job, const GateWeights* weights,
    const real* source, Py_ssize_t k, Py_ssize_t rows, bint accumulate, real* scratch,
) noexcept nogil:
    """activations = source @ weights + biases, or else activations += source @ weights."""
    cdef Py_ssize_t n = job.size, first = weights.gates.start
    cdef const real* biases = <const real*>job.biases
    if weights.panels.data:
        multiply_packed_weights(activations + first * n, stride, source, k, rows, &weights.panels,
                                <const char*>(biases + first * n), accumulate)
        return
    for gate in range(first, weights.gates.stop):
        multiply_gate_weights(activations + gate * n, stride, source, k, &weights.matrices[gate],
                              job.batch, rows, n, k, <const char*>(biases + gate * n), accumulate,
                              scratch)


cdef void apply_sigmoid(real* gates, Py_ssize_t n) noexcept nogil:
    cdef real limit = exp_limit(<real>0), gate
    for j in range(n):
        gate = sigmoid_moderate(limit if gates[j] > limit else gates[j])
        gates[j] = <real>0 if gates[j] < -limit else gate


cdef void apply_tanh(real* x, Py_ssize_t n) noexcept nogil:
    for j in range(n):
        x[j] = tanh(x[j])


cdef inline void run_lstm_cell(real* h, real* c, real* f, Py_ssize_t n) noexcept nogil:
    cdef real* i = f + n
    cdef real* o = f + 2 * n
    cdef real* u = f + 3 * n
    cdef real* old_c = f + 4 * n
    apply_sigmoid(f, 3 * n)
    apply_tanh(u, n)
    for j in range(n):
        old_c[j] = c[j]
        c[j] = f[j] * c[j] + i[j] * u[j]
    for j in range(n):
        h[j] = o[j] * tanh(c[j])


cdef inline void run_lstm_cell_backward(
    real* gf, const real* gh, real* gc, const real* f, Py_ssize_t n,
) noexcept nogil:
    cdef const real* i = f + n
    cdef const real* o = f + 2 * n
    cdef const real* u = f + 3 * n
    cdef const real* old_c = f + 4 * n
    cdef real* gi = gf + n
    cdef real* go = gf + 2 * n
    cdef real* gu = gf + 3 * n
    cdef real one = 1, tanh_value, partial
    for j in range(n):
        go[j] = tanh(f[j] * old_c[j] + i[j] * u[j])
    for j in range(n):
        tanh_value, partial = go[j], gh[j] * o[j]
        go[j] = partial * tanh_value * (one - o[j])
        gc[j] += partial * (one - tanh_value * tanh_value)
    for j in range(n):
        tanh_value, partial = u[j], gc[j] * i[j]
        gi[j] = partial * tanh_value * (one - i[j])
        gu[j] = partial * (one - tanh_value * tanh_value)
    for j in range(n):
        partial = gc[j] * f[j]
        gf[j] = partial * old_c[j] * (one - f[j])
        gc[j] = partial


cdef inline void run_gru_cell(real* h, real* candidate, Py_ssize_t n) noexcept nogil:
    cdef real* r = candidate + n
    cdef real* z = candidate + 2 * n
    cdef real* hidden_term = candidate + 3 * n
    apply_sigmoid(r, 2 * n)
    for j in range(n):
        candidate[j] = tanh(candidate[j] + r[j] * hidden_term[j])
        h[j] = candidate[j] + z[j] * (h[j] - candidate[j])


cdef inline void run_gru_cell_backward(
    real* g_candidate, real* gh, const real* old_h, const real* candidate, Py_ssize_t n,
) noexcept nogil:
    cdef const real* r = candidate + n
    cdef const real* z = candidate + 2 * n
    cdef const real* hidden_term = candidate + 3 * n
    cdef real* gr = g_candidate + n
    cdef real* gz = g_candidate + 2 * n
    cdef real* g_hidden_term = g_candidate + 3 * n
    cdef real one = 1, partial
    for j in range(n):
        g_candidate[j] = gh[j] * (one - z[j]) * (one - candidate[j] * candidate[j])
    for j in range(n):
        partial = gh[j] * z[j]
        gz[j] = partial * (old_h[j] - candidate[j]) * (one - z[j])
        gh[j] = partial
    for j in range(n):
        partial = g_candidate[j] * r[j]
        gr[j] = partial * hidden_term[j] * (one - r[j])
        g_hidden_term[j] = partial


cdef void recurrent_forward(
    const RecurrentArgs* job, Py_ssize_t step, Py_ssize_t start, Py_ssize_t stop, real* scratch,
) noexcept nogil:
    cdef Py_ssize_t n = job.size, k = job.in_size, rows = stop - start
    cdef Py_ssize_t inputs_stride = k + 1 + n, stride = (job.gates + (job.cell == LSTM)) * n
    cdef Py_ssize_t row = step * job.batch + start, saved_row = row if job.saves_steps else start
    cdef real* inputs = <real*>job.inputs + saved_row * inputs_stride
    cdef real* activations = <real*>job.activations + saved_row * stride
    cdef real* h = <real*>job.h + start * n
    cdef const real* x = <const real*>job.x + row * k
    if job.saves_steps:
        copy_rows(inputs, inputs_stride, x, rows, k, k, 1)
        copy_rows(inputs + k + 1, inputs_stride, h, rows, n, n, 1)
        for i in range(rows):
            inputs[i * inputs_stride + k] = 1
    add_to_gates(activations, stride, job, &job.input_weights, x, k, rows, False, scratch)
    if job.cell == GRU:  # its last gate has no input weights
        copy_rows(activations + 3 * n, stride, <const real*>job.biases + 3 * n, rows, n, 0, 1)
    add_to_gates(activations, stride, job, &job.hidden_weights, h, n, rows, True, scratch)
    if job.cell == LSTM:
        for i in range(rows):
            run_lstm_cell(h + i * n, <real*>job.c + (start + i) * n, activations + i * stride, n)
    elif job.cell == GRU:
        for i in range(rows):
            run_gru_cell(h + i * n, activations + i * stride, n)
    else:
        for i in range(rows):  # row by row, so that the same lanes form the tail on any thread
            apply_tanh(activations + i * n, n)
        memcpy(h, activations, rows * n * sizeof(real))
    if job.y:
        memcpy(<real*>job.y + row * n, h, rows * n * sizeof(real))


cdef void backpropagate_gates(
    real* target, Py_ssize_t n, const RecurrentArgs* job, const GateWeights* weights,
    const real* gate_gradients, Py_ssize_t rows, bint accumulate, real* scratch,
) noexcept nogil:
    """target = gate_gradients @ weights.T, or else += if `accumulate` is set."""
    cdef Py_ssize_t first = weights.gates.start, stride = job.gates * job.size
    if weights.panels.data:
        multiply_packed_weights(target, n, gate_gradients + first * job.size, stride, rows,
                                &weights.panels, NULL, accumulate)
        return
    for gate in range(first, weights.gates.stop):
        multiply_gate_weights(target, n, gate_gradients + gate * job.size, stride,
                              &weights.matrices[gate], job.batch, rows, n, job.size, NULL,
                              accumulate or gate > first, scratch)


cdef void recurrent_backward(
    const RecurrentArgs* job, Py_ssize_t step, Py_ssize_t start, Py_ssize_t stop, real* scratch,
) noexcept nogil:
    cdef Py_ssize_t n = job.size, k = job.in_size, rows = stop - start
    cdef Py_ssize_t row = step * job.batch + start, stride = (job.gates + (job.cell == LSTM)) * n
    cdef const real* activations = <const real*>job.activations + row * stride
    cdef const real* old_h = <const real*>job.inputs + row * (k + 1 + n) + k + 1
    cdef real* gate_gradients = <real*>job.gate_gradients + row * job.gates * n
    cdef real* gh = <real*>job.h + start * n
    if job.y:
        reduce_into(SUM, gh, <const real*>job.y + row * n, rows * n)
    for i in range(rows):
        if job.cell == LSTM:
            run_lstm_cell_backward(gate_gradients + i * 4 * n, gh + i * n,
                                   <real*>job.c + (start + i) * n, activations + i * stride, n)
        elif job.cell == GRU:
            run_gru_cell_backward(gate_gradients + i * 4 * n, gh + i * n, old_h + i * (k + 1 + n),
                                  activations + i * stride, n)
        else:
            for j in range(i * n, (i + 1) * n):
                gate_gradients[j] = gh[j] * (<real>1 - activations[j] * activations[j])
    backpropagate_gates(gh, n, job, &job.hidden_weights, gate_gradients, rows, job.cell == GRU,
                        scratch)
    if job.x:
        backpropagate_gates(<real*>job.x + row * k, k, job, &job.input_weights, gate_gradients,
                            rows, False, scratch)


register("pack_weights", <void*>pack_weights[float], <void*>pack_weights[double])
register("recurrent_forward", <void*>recurrent_forward[float], <void*>recurrent_forward[double])
register("recurrent_backward", <void*>recurrent_backward[float], <void*>recurrent_backward[double])
