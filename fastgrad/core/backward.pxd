from fastgrad.core.graph cimport Subgraph

cpdef list compute_gradients(Subgraph subgraph, roots, seeds, targets, bint create_graph)
