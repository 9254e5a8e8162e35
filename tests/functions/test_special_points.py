"""At zeros, ties, identity and rank-deficient matrices, a derivative is correct or not finite.

An error is as good. The expected values are one-sided finite differences of the op's own forward
pass, so they also apply on the boundary of a domain.
"""

import math
from functools import partial

import numpy as np
import pytest

import fastgrad as fg
import fastgrad.functions as F
from tests.functions.table import OPS
from tests.functions.table.row import OpInfo
from tests.functions.test_ops import as_list, make_random_weights

# Where the function under test is not differentiable, these ops may return a finite subgradient.
# Where it is differentiable, as `abs(x) ** 2` is at 0, they get no exemption.
SUBGRADIENT_OPS = {
    *("abs", "relu", "leaky_relu", "elu", "norm", "hypot", "std", "unbiased_std", "copysign"),
    *("maximum", "minimum", "clip", "where", "max", "min", "sort", "top_k", "pooling"),
    # At a jump, the derivative is that of the branch that produced the value.
    *("sign", "floor", "ceil", "trunc", "rint", "round", "remainder", "floor_divide"),
    *("angle", "arctan2", "pinv"),
    # Tied eigenvalues and singular values are like ties in `sort`, and a vector's sign can jump.
    *("eigh", "svd", "qr"),
    "binary_cross_entropy",  # clamps probabilities of 0 and 1
}
COMPOSITIONS = {
    "f": lambda y, weights: (y * weights).sum(),
    "f**2": lambda y, weights: (y * y * weights).sum(),
    "sum(f**2)": lambda y, weights: (y * y).sum(),  # smooth at ties, for sort and eigh
}
MAX_ELEMENT_COUNT = 700
STEPS = 2.0**-10, 2.0**-7
# Rows 1 and 2 map the values at 0, 1, ..., 6 steps to a polynomial's first two derivatives at 0.
STENCILS = np.linalg.inv(np.vander(np.arange(7.0), increasing=True))[1:3] * [[1], [2]]


def batch_norm(x, gamma, beta):
    return F.batch_norm(x, gamma, beta, np.zeros(3), np.ones(3), eps=1.0)


# With the default `eps`, these vary on too small a scale for finite differences at ties.
NORMALIZATION_ROWS = {
    name: OpInfo(function, None, shapes, label=name)
    for name, function, shapes in [
        ("layer_norm", partial(F.layer_norm, eps=1.0), ((4, 3), (3,), (3,))),
        ("rms_norm", partial(F.rms_norm, eps=1.0), ((4, 3), (3,))),
        ("batch_norm", batch_norm, ((4, 3), (3,), (3,))),
    ]
}


def make_identity(x):
    return np.broadcast_to(np.eye(*x.shape[-2:]), x.shape).copy() if x.ndim > 1 else x


def make_rank_deficient(x):
    x = x.copy()
    if x.ndim > 1:
        x[..., -1, :], x[..., -1] = 0, 0
    return x


def generate_points(op):
    """Yield the name and the input arrays of each special point."""
    arrays = op.sample_inputs()
    yield "zeros", [np.zeros_like(x) for x in arrays]
    yield "ties", [np.ones_like(x) for x in arrays]
    yield "identity", [make_identity(x) for x in arrays]
    yield "rank-deficient", [make_rank_deficient(x) for x in arrays]
    for index in range(min(len(arrays), 2) if len(arrays) > 1 else 0):
        yield f"input {index} zero", [np.asarray(x * (i != index)) for i, x in enumerate(arrays)]


def get_op_name(op):
    return (op.label or op.function.__name__).split("-")[0]


def count_elements(op):
    return sum(map(math.prod, op.shapes))


def select_rows():
    """Return the small differentiable rows: for each op and `args`, the first two."""
    rows = {}
    for op in OPS:
        if op.differentiable and count_elements(op) <= MAX_ELEMENT_COUNT:
            rows.setdefault((op.label or op.function.__name__, repr(op.args)), []).append(op)
    selected = [op for similar_rows in rows.values() for op in similar_rows[:2]]
    selected = [op for op in selected if get_op_name(op) not in NORMALIZATION_ROWS]
    return [*selected, *NORMALIZATION_ROWS.values()]


def compute_losses(op, xs, weights):
    """Return each composition of each output. They are separate, so that no NaN hides a fault."""
    ys = [y for y in as_list(op(*xs)) if y.dtype.kind == "f"][:3]
    ys = [y if y.requires_grad else y.data for y in ys]
    weights[:] = weights or make_random_weights(ys)
    return {
        f"{name} of output {index}": compose(y, weights[index])
        for name, compose in COMPOSITIONS.items()
        for index, y in enumerate(ys)
    }


def compute_derivatives(loss, xs, direction):
    """Return the first and second derivatives of `loss` along `direction`; NaN for an error."""
    derivatives = [np.nan, np.nan]
    for order in (0, 1):
        for x in xs:
            x.cleargrad()
        try:
            if isinstance(loss, fg.Variable) and loss.requires_grad:
                loss.backward(create_graph=order == 0)
        except ValueError, ArithmeticError:
            break
        pairs = zip(xs, direction, strict=True)
        loss = sum(F.sum(x.grad * v) for x, v in pairs if x.grad is not None and v.any())
        derivatives[order] = loss.item() if isinstance(loss, fg.Variable) else 0.0
    return derivatives


def are_close(actual, expected):
    return bool(np.isclose(actual, expected, rtol=1e-3, atol=1e-3))


class FiniteDifferences:
    """The one-sided derivatives of every loss at one point."""

    def __init__(self, op, arrays, weights):
        self.op, self.arrays, self.weights = op, arrays, weights
        self.cache = {}

    def evaluate(self, direction, step):
        pairs = zip(self.arrays, direction, strict=True)
        xs = [fg.Variable(np.asarray(x + step * v), requires_grad=False) for x, v in pairs]
        try:
            return compute_losses(self.op, xs, self.weights)
        except ValueError:
            return {}

    def estimate(self, name, order, direction, step):
        """Return the derivative on the side of `step`, or NaN if that is outside the domain."""
        key = step, *(v.tobytes() for v in direction)
        if key not in self.cache:
            self.cache[key] = [self.evaluate(direction, i * step) for i in range(7)]
        return STENCILS[order - 1] @ [x.get(name, np.nan) for x in self.cache[key]] / step**order

    def agrees_with(self, actual, name, order, direction):
        """Whether `actual` matches each side in the domain, for at least one step size."""
        return all(
            any(
                np.isnan(expected := self.estimate(name, order, direction, sign * step))
                or are_close(actual, expected)
                for step in STEPS
            )
            for sign in (1, -1)
        )

    def is_differentiable(self, name, order, u):
        """Whether the derivatives up to `order` are linear or quadratic in the direction."""
        v = [np.roll(x[..., ::-1], 1) * 0.7 if x.ndim else x * 0.7 for x in u]
        directions = [u, v, *([a + s * b for a, b in zip(u, v, strict=True)] for s in (1, -1))]
        for current_order in range(1, order + 1):
            a, b, total, difference = (
                self.estimate(name, current_order, x, STEPS[0]) for x in directions
            )
            pairs = [
                (a, self.estimate(name, current_order, u, h)) for h in (-STEPS[0], STEPS[0] / 2)
            ]
            pairs += [(total, a + b) if current_order == 1 else (total + difference, 2 * (a + b))]
            if not all(np.isfinite(x) and are_close(x, y) for x, y in pairs):
                return False
        return True


def generate_directions(op, differences):
    """Yield a direction in all inputs, and one in each of the first two."""
    rng = np.random.default_rng(2)
    direction = [np.asarray(rng.standard_normal(shape)) for shape in op.shapes]
    for index, v in enumerate(direction):
        single = [x * (i == index) for i, x in enumerate(direction)]
        if np.isnan(list(differences.evaluate(single, STEPS[0]).values()) or np.nan).any():
            direction[index] = np.asarray(np.abs(v))  # the point is on the domain's boundary
    yield direction
    for index in range(2 if len(direction) > 1 else 0):
        yield [np.asarray(v * (i == index)) for i, v in enumerate(direction)]


def find_faults(op, arrays):
    xs, weights = [fg.Variable(x) for x in arrays], []
    try:
        losses = compute_losses(op, xs, weights)
    except ValueError:
        return
    differences = FiniteDifferences(op, arrays, weights)
    for direction in generate_directions(op, differences):
        for name, loss in losses.items():
            if not np.isfinite(loss.item()):
                continue
            for order, actual in enumerate(compute_derivatives(loss, xs, direction), 1):
                if not np.isfinite(actual) or differences.agrees_with(
                    actual, name, order, direction
                ):
                    continue
                is_exempt = get_op_name(op) in SUBGRADIENT_OPS
                if not is_exempt or differences.is_differentiable(name, order, direction):
                    expected = differences.estimate(name, order, direction, STEPS[0])
                    yield f"derivative {order} of {name} is {actual:.5g}, not {expected:.5g}"


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("op", select_rows(), ids=str)
def test_derivatives_at_special_points_are_correct_or_nonfinite(op):
    faults = [
        f"{point_name}: {fault}"
        for point_name, arrays in generate_points(op)
        for fault in find_faults(op, arrays)
    ]
    assert not faults, "\n".join(faults)
