from fastgrad._kernels.loops.abi cimport MatrixView, Range

cdef enum CellKind:
    ELMAN
    LSTM  # gates: forget, input, output, update
    GRU  # gates: the candidate's part from x, reset, update, the candidate's part from h

cdef enum:
    MAX_GATES = 4

# A matrix of k rows and n columns, packed as the panels that the GEMM microkernel reads.
cdef struct PackedWeights:
    char* data
    Py_ssize_t k
    Py_ssize_t n

cdef struct GateWeights:
    Range gates  # the gates that have such weights
    MatrixView matrices[MAX_GATES]
    PackedWeights panels  # the matrices concatenated; NULL data if packing is unprofitable

# All arrays are contiguous, with a row for each step and sample, or for each sample.
cdef struct RecurrentArgs:
    CellKind cell
    Py_ssize_t batch
    Py_ssize_t in_size
    Py_ssize_t size
    int gates
    GateWeights input_weights  # transposed in the backward pass
    GateWeights hidden_weights
    const char* biases  # a row for each gate
    # The backward pass reads the gradients of y, h and c, and writes those of x, h and c.
    char* x  # may be NULL there
    char* y  # may be NULL in either pass
    char* h
    char* c
    char* inputs  # x, 1 and the previous h, concatenated
    char* activations  # the gates, and an LSTM's previous c
    char* gate_gradients  # with respect to the pre-activations
    bint saves_steps  # whether `inputs` and `activations` have rows for every step

ctypedef void (*PackLoop)(
    const PackedWeights* panels, const MatrixView* matrix, Range rows, Range columns,
    void* dtype_tag) noexcept nogil

# Run one time step for the samples from `start` to `stop`.
ctypedef void (*StepLoop)(
    const RecurrentArgs* job, Py_ssize_t step, Py_ssize_t start, Py_ssize_t stop,
    char* scratch) noexcept nogil
