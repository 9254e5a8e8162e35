cdef extern from "Python.h":
    dict PyObject_GenericGetDict(x, void* context)


cdef class LayerBase:
    pass
