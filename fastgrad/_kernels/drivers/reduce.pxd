from fastgrad._kernels.drivers.elementwise cimport Program

cpdef object reduce(str op_name, x, tuple axes, bint keepdims)
cpdef list reduce_program(str op_name, Program program, tuple operands, tuple axes, bint keepdims)
