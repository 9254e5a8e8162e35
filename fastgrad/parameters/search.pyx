"""The search for Parameters in Layers and pytrees, which runs in every training step."""

cimport cython
from cpython.object cimport PyObject, PyObject_TypeCheck, PyTypeObject
from cpython.weakref cimport PyWeakref_CheckRef
from numpy cimport dtype

from fastgrad.core.variable cimport Variable
from fastgrad.parameters.layer_base cimport LayerBase, PyObject_GenericGetDict

from collections import deque
from types import FunctionType

from fastgrad.parameters.parameter import Parameter
from fastgrad.core.pytree import CONTAINER_TYPES, get_children
from fastgrad.parameters.wrapper import Wrapper
from fastgrad.parameters.hidden import MAX_SCANNED_MEMBERS, check_hidden_params

cdef enum:
    INLINE_VISITED_COUNT = 24

cdef type parameter_type = Parameter, function_type = FunctionType


@cython.final
@cython.freelist(2)
cdef class ParameterSearch:
    """Finds each Parameter once, in a stable order. Containers are searched last, so that a
    Parameter's path goes through one only if no chain of attributes reaches it.
    """

    cdef list params
    cdef list paths  # of `params`; None if paths are not requested
    cdef list containers  # (container, path)
    cdef list records  # (Layer or dataclass, path); the references keep visited ids unique
    cdef list opaque_objects  # (leaf, path), for leaves that could hide Parameters
    cdef bint is_exhaustive  # whether opaque objects are scanned whole, or only sampled
    cdef PyObject* inline_visited[INLINE_VISITED_COUNT]  # a linear scan of a few beats hashing
    cdef Py_ssize_t inline_count
    cdef set visited_ids  # of the other visited nodes

    cdef bint mark_visited(self, node) except -1:
        """Return whether this is the first visit to `node`."""
        for i in range(self.inline_count):
            if self.inline_visited[i] == <PyObject*>node:
                return False
        if self.inline_count < INLINE_VISITED_COUNT:
            self.inline_visited[self.inline_count] = <PyObject*>node
            self.inline_count += 1
            return True
        if self.visited_ids is None:
            self.visited_ids = set()
        count = len(self.visited_ids)
        self.visited_ids.add(<size_t><PyObject*>node)
        return len(self.visited_ids) > count

    cdef int visit(self, node, str path) except -1:
        if isinstance(node, Variable):
            if PyObject_TypeCheck(node, <PyTypeObject*>parameter_type) and self.mark_visited(node):
                self.params.append(node)
                if self.paths is not None:
                    self.paths.append(path[1:])
        elif isinstance(node, LayerBase):
            if self.mark_visited(node):
                self.records.append((node, path))
                self.visit_children(PyObject_GenericGetDict(node, NULL), path)
                if isinstance(node, (list, tuple, dict)):
                    self.containers.append((node, path))
        elif isinstance(node, (list, tuple, dict)):
            if self.mark_visited(node):
                self.containers.append((node, path))
        elif is_atom(node) or isinstance(node, (float, str, dtype)) or type(node) is function_type:
            pass
        elif isinstance(node, Wrapper):
            self.visit(node.wrapped, path)
        elif isinstance(node, CONTAINER_TYPES):
            if is_data_buffer(node):
                if self.is_exhaustive:
                    self.opaque_objects.append((node, path))
            elif self.mark_visited(node):
                self.containers.append((node, path))
        elif get_children(node) is None:
            if self.opaque_objects is not None:
                self.opaque_objects.append((node, path))
        elif self.mark_visited(node):
            self.records.append((node, path))
            self.visit_children(node, path)
        return 0

    cdef int visit_children(self, node, str path) except -1:
        if self.paths is None and type(node) is dict:
            for child in (<dict>node).values():
                if not is_atom(child):
                    self.visit(child, path)
        elif self.paths is None and (type(node) is list or type(node) is tuple):
            for child in node:
                self.visit(child, path)
        else:
            for key, child in get_children(node):
                self.visit(child, path if self.paths is None else f"{path}/{key}")
        return 0


cdef inline bint is_atom(node) noexcept:
    """Return True for the most common attribute values that hold no Parameter."""
    return node is None or isinstance(node, int) or PyWeakref_CheckRef(node)


cdef bint is_data_buffer(node) except -1:
    """Return True for a long deque of data, such as a replay buffer, which is too slow to scan."""
    if not isinstance(node, deque) or len(node) <= MAX_SCANNED_MEMBERS:
        return False
    for end in node[0], node[-1]:
        for member in (end, *[child for _, child in get_children(end) or ()]):
            if callable(member) or isinstance(member, Parameter):
                return False
    return True


cdef ParameterSearch run_search(root, bint with_paths, bint check_hidden, bint is_exhaustive=False):
    cdef ParameterSearch search = ParameterSearch.__new__(ParameterSearch)
    search.params, search.containers, search.records = [], [], []
    search.paths = [] if with_paths else None
    search.opaque_objects = [] if check_hidden else None
    search.is_exhaustive = is_exhaustive
    search.visit(root, "")
    for container, path in search.containers:  # the list grows during the loop
        search.visit_children(container, path)
    if search.opaque_objects:
        if not with_paths:  # the error needs the paths
            return run_search(root, True, True)
        check_hidden_params(root, search.opaque_objects, find_params, is_exhaustive)
    return search


cpdef list find_params(root, bint check_hidden=False):
    """Return the Parameters in a Layer, or in a pytree of Layers and Parameters.

    With `check_hidden`, raise TypeError if an object that is not searched holds further ones.
    """
    return run_search(root, False, check_hidden).params


def check_all_params_found(root):
    """Do the check of `check_hidden` on containers of any size. It is too slow for each step."""
    run_search(root, True, True, True)


def get_params_by_path(root):
    """Return ``find_params(root, True)`` as a dict with keys such as ``l0/W``."""
    search = run_search(root, True, True)
    params = dict(zip(search.paths, search.params, strict=True))
    if len(params) != len(search.params):
        repeated = [path for path in params if search.paths.count(path) > 1]
        raise ValueError(f"different Parameters have the same path {repeated}; rename a dict key.")
    return params


def find_layers(root):
    """Return a (path, Layer) pair for each Layer in `root`, which includes `root` itself."""
    records = run_search(root, True, False).records
    return [(path[1:], node) for node, path in records if isinstance(node, LayerBase)]


def clear_grads(root):
    cdef Variable param
    for param in find_params(root):
        param._grad = None
