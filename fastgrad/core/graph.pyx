# cython: boundscheck=False, wraparound=False
"""The graph traversal: nodes in reverse order of recording, so each follows all its consumers."""

cimport cython

from fastgrad.core.variable cimport Variable


cdef inline int64_t get_key(list heap, Py_ssize_t index) noexcept:
    return (<Function>heap[index])._sequence_number


@cython.final
@cython.freelist(4)
cdef class NodeQueue:
    """A binary max-heap of nodes by sequence number. A node may be pushed more than once."""

    def __cinit__(self):
        self.heap = []

    cdef int push(self, Function node) except -1:
        cdef Py_ssize_t index = len(self.heap)
        if node.inputs is None:
            raise TypeError(f"a Variable's creator, {type(node).__name__}, was never called.")
        if self.top is None and not (index and get_key(self.heap, 0) > node._sequence_number):
            self.top = node
            return 0
        if self.top is not None and self.top._sequence_number < node._sequence_number:
            self.top, node = node, self.top
        self.heap.append(node)
        while index and get_key(self.heap, (index - 1) // 2) < node._sequence_number:
            self.heap[index], index = self.heap[(index - 1) // 2], (index - 1) // 2
        self.heap[index] = node
        return 0

    cdef Function pop_heap(self):
        cdef Function first = <Function>self.heap[0], last = <Function>self.heap.pop()
        cdef Py_ssize_t child, index = 0
        while (child := 2 * index + 1) < len(self.heap):
            if child + 1 < len(self.heap):
                child += get_key(self.heap, child + 1) > get_key(self.heap, child)
            if get_key(self.heap, child) <= last._sequence_number:
                break
            self.heap[index], index = self.heap[child], child
        if self.heap:
            self.heap[index] = last
        return first

    cdef Function pop(self):
        """Remove and return the latest node, or None if the queue is empty."""
        while self.top is not None or self.heap:
            node, self.top = self.pop_heap() if self.top is None else self.top, None
            if node._sequence_number != self.last_popped:
                self.last_popped = node._sequence_number
                return node
        return None


cpdef list list_nodes(roots, int64_t since=0, set stops=None):
    """Return the nodes after `since` that `roots` depend on, latest first, not passing `stops`."""
    cdef Variable x
    cdef Function node
    cdef NodeQueue queue = NodeQueue.__new__(NodeQueue)
    cdef list nodes = []
    variables = roots
    while True:
        for x in variables:
            node = x.creator
            if node is not None and node._sequence_number > since and not (stops and x in stops):
                queue.push(node)
        if (node := queue.pop()) is None:
            return nodes
        nodes.append(node)
        variables = node.inputs


@cython.final
cdef class Subgraph:
    """The Variables through which `roots` depend on `targets`, by ops recorded after `since`.

    `has_external_dependency` tells whether the roots also depend on an older, tracked Variable
    that is not a target, or on the targets' own ancestors.
    """

    def __init__(self, roots, targets, int64_t since):
        cdef Variable x
        cdef Function node
        cdef bint reaches_target
        self.targets = set(targets)
        self.variables = {x for x in targets if x.requires_grad}
        for x in roots:
            self.has_external_dependency |= is_external(x, self.targets, since)
        for node in reversed(list_nodes(roots, since, self.targets)):
            reaches_target = False
            for i in range(len(node.inputs)):
                x = <Variable>node.inputs[i]
                if node._needs[i]:
                    reaches_target |= x in self.variables
                    self.has_external_dependency |= is_external(x, self.targets, since)
            for reference in node.outputs if reaches_target else ():
                if (x := reference()) is not None and x.creator is node and x.requires_grad:
                    self.variables.add(x)


cdef bint is_external(Variable x, set targets, int64_t since) except -1:
    if not x.requires_grad:
        return False
    if x.creator is None:
        return x._created_at <= since and x not in targets
    return (<Function?>x.creator)._sequence_number <= since or x in targets
