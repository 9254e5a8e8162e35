"""NumPy's functions whose results have no gradient. They run on the values and return arrays."""

import numpy as np

METADATA = """shape ndim size result_type can_cast min_scalar_type common_type iscomplexobj
    isrealobj shares_memory may_share_memory array2string array_repr array_str"""
PREDICATES = """all any allclose isclose array_equal array_equiv isin isreal iscomplex isposinf
    isneginf isnan isinf isfinite signbit"""
INDEX_FUNCTIONS = """argmax argmin nanargmax nanargmin argsort argpartition lexsort argwhere nonzero
    flatnonzero count_nonzero searchsorted digitize diag_indices_from tril_indices_from
    triu_indices_from"""
CONSTRUCTORS = "zeros_like ones_like empty_like"

NONDIFFERENTIABLE = {
    getattr(np, name)
    for name in f"{METADATA} {PREDICATES} {INDEX_FUNCTIONS} {CONSTRUCTORS}".split()
}
NONDIFFERENTIABLE.add(np.linalg.matrix_rank)
PAIRWISE = {np.allclose, np.isclose, np.array_equal, np.array_equiv}
WITH_AXIS = {np.all, np.any, np.argmax, np.argmin, np.argpartition, np.argsort, np.count_nonzero}
WITH_AXIS |= {np.nanargmax, np.nanargmin, np.size}
