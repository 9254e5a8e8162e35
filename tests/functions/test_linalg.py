"""What the op table does not cover: names, degenerate and complex input, and errors."""

import itertools

import numpy as np
import pytest

import fastgrad as fg
import fastgrad.functions as F
from fastgrad.functions.linalg.contraction_plans import parse_subscripts, plan_contraction
from tests.functions.table.linalg import sample_well_conditioned
from tests.functions.test_ops import as_list, estimate_derivative


def make_named(*names, n=3):
    return fg.Variable(
        sample_well_conditioned(
            np.random.default_rng(0), (n,) * len(names) if len(names) > 1 else (1, n)
        ).squeeze(),
        names=names,
    )


def compute_gradient(function, a):
    a = fg.Variable(a)
    function(a).backward()
    return a.grad.data


def test_einsum_matches_numpy_on_random_subscripts():
    rng = np.random.default_rng(0)
    for _ in range(200):
        lengths = dict(zip("abcDE", rng.choice(4, 5, p=[0.04, 0.16, 0.4, 0.4]), strict=True))
        terms = [
            "".join(rng.choice(list(lengths), rng.integers(4))) for _ in range(rng.integers(1, 8))
        ]
        output = "".join(
            c for c in rng.permutation(sorted(set("".join(terms)))) if rng.random() < 0.5
        )
        text = ",".join(terms) + rng.choice(["", "->" + output])
        arrays = [rng.normal(size=[lengths[c] for c in term]) for term in terms]
        expected = np.einsum(text, *arrays)
        np.testing.assert_allclose(F.einsum(text, *arrays).data, expected, 1e-9, 1e-12, strict=True)


@pytest.mark.parametrize("count", [3, 7])
def test_einsum_plan_multiplies_a_matrix_chain_into_its_vector(count):
    text = ",".join([*map("".join, itertools.pairwise("abcdefg"[:count])), "abcdefg"[count - 1]])
    shapes = ((50, 50),) * (count - 1) + ((50,),)
    _, steps = plan_contraction(
        "einsum", *parse_subscripts(text, tuple(map(len, shapes))), shapes, True
    )
    assert [len(product) for _, _, product in steps] == [1] * (count - 1)


@pytest.mark.parametrize(
    ("compute", "expected"),
    [
        (lambda: F.dot(make_named("k", "i"), make_named("j", "k"), over="k"), [("i", "j")]),
        (lambda: F.dot(make_named("b", "k"), make_named("k", "j", "b"), over="k"), [("b", "j")]),
        (lambda: F.dot(make_named("i", "k"), make_named("k")), [("i",)]),
        (lambda: F.outer(make_named("i"), make_named("j")), [("i", "j")]),
        (lambda: F.outer(make_named("i"), make_named("i")), [None]),
        (lambda: F.tensordot(make_named("i", "x"), make_named("y", "j"), ("x", "y")), [("i", "j")]),
        (lambda: F.einsum("ab,bc->ca", make_named("i", None), make_named("k", "j")), [("j", "i")]),
        (lambda: F.einsum("aab->ba", make_named("y", "x", "c")), [("c", None)]),
        (lambda: F.norm(make_named("b", "y", "x"), "nuc", ("y", "x")), [("b",)]),
        (lambda: F.norm(make_named("b", "y", "x"), 1, ("b", "x"), True), [("b", "y", "x")]),
        (lambda: F.solve(make_named("b", "y", "x"), make_named("y")), [("b", "x")]),
        (lambda: F.solve(make_named("y", "x"), make_named("b", "y", "k")), [("b", "x", "k")]),
        (lambda: F.inv(make_named("b", "y", "x")), [("b", "x", "y")]),
        (lambda: F.slogdet(make_named("b", "y", "x")), [("b",), ("b",)]),
        (lambda: F.cholesky(make_named("y", "x")), [("y", "x")]),
        (lambda: F.qr(make_named("y", "x")), [("y", None), (None, "x")]),
        (lambda: F.eigh(make_named("b", "y", "x")), [("b", None), ("b", "y", None)]),
        (lambda: F.svd(make_named("y", "x")), [("y", None), None, (None, "x")]),
        (lambda: F.rfft(make_named("t", "c"), 8, "t"), [("t", "c")]),
    ],
)
def test_linalg_ops_propagate_axis_names(compute, expected):
    assert [y.names for y in as_list(compute())] == expected


def test_dot_over_batches_shared_names():
    a, b = make_named("b", "k"), make_named("k", "j", "b")
    np.testing.assert_allclose(F.dot(a, b, "k").data, np.einsum("bk,kjb->bj", a.data, b.data))


MATRIX = np.ones((2, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: F.einsum("ij,jk", MATRIX, MATRIX), r"einsum: .*3 and 2.*\(2, 3\)"),
        (lambda: F.einsum("ii", np.ones((1, 3))), "einsum: axes of length"),
        (lambda: F.einsum("i", MATRIX), "does not fit"),
        (lambda: F.einsum("ijk...", MATRIX), "does not fit"),
        (lambda: F.einsum("ij,j", MATRIX), "2 operands"),
        (lambda: F.einsum("i.j", MATRIX), "expected subscripts"),
        (lambda: F.einsum("ij->k", MATRIX), "output letter"),
        (lambda: F.einsum("ij->ii", MATRIX), "output letter"),
        (lambda: F.einsum("...j->j", MATRIX), "needs '...'"),
        (lambda: F.einsum("a,a", make_named("y"), make_named("x")), r"f64\[y: 3\] and f64\[x: 3\]"),
        (
            lambda: F.dot(make_named("y"), make_named("x"), over="y"),
            r"no axis named 'y' in f64\[x: 3\]",
        ),
        (lambda: F.dot(MATRIX, np.ones(1)), "dot: axes of length 3 and 1"),
        (lambda: F.tensordot(MATRIX, MATRIX, 3), "does not pair"),
        (lambda: F.norm(MATRIX, 3), "no norm of order 3"),
        (lambda: F.inv(MATRIX), r"inv: expected a square matrix.*\[2\]\[3\]"),
        (lambda: F.solve(np.eye(2), np.ones(3)), r"b must be \(2,\)"),
        (lambda: F.solve(make_named("y", "x"), make_named("x")), "solve: axis 'x' meets axis 'y'"),
        (lambda: F.solve(np.ones((2, 2)), np.ones(2)), "solve: singular"),
        (lambda: F.cholesky(-np.eye(2)), "cholesky: matrix is not positive definite"),
        (lambda: F.svd(fg.Variable(MATRIX)).Vh.backward(), "full_matrices=False"),
        (lambda: F.qr(fg.Variable(MATRIX.T), "complete").Q.backward(), "mode='reduced'"),
        (lambda: F.eigh(fg.Variable([[1, 1j], [-1j, 3]]))[1].imag.backward(), "phase"),
        (lambda: F.svd(fg.Variable([[1, 1j], [2, 3]])).U.imag.backward(), "phase"),
        (lambda: F.fft(MATRIX, 0), "at least one point"),
        (lambda: F.fft(MATRIX, norm="unit"), "norm must be"),
    ],
)
def test_linalg_ops_reject_invalid_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("shape", "order"),
    [((2,), p) for p in (None, 1, 2, 3, 0.5, -1, np.inf)]
    + [((2, 2), p) for p in ("fro", "nuc", 1, 2)],
)
def test_norm_subgradient_at_zero_is_zero(shape, order):
    assert not compute_gradient(lambda x: F.norm(x, order), np.zeros(shape, np.float32)).any()


@pytest.mark.parametrize("dtype", [np.float16, "bfloat16"])
def test_linalg_ops_compute_half_precision_in_float32(dtype):
    a = fg.Variable([[512, 0], [0, 384]], dtype=fg.bf16 if dtype == "bfloat16" else dtype)
    for y, expected in [(F.norm(a), 640), (F.svd(a).S[0], 512), (F.inv(a)[0, 0], 1 / 512)]:
        y.backward()
        assert (y.item(), y.dtype, a.grad.dtype) == (expected, a.dtype, a.dtype)


def test_linalg_ops_accept_integers_and_empty_matrices():
    assert F.einsum("ij,j", [[1, 2]], [3, 4]).dtype == np.int64
    np.testing.assert_allclose(compute_gradient(F.det, [[1, 2], [3, 4]]), [[4, -3], [-2, 1]])
    assert F.norm(np.array([120, 50], np.int8)).item() == 130
    for function in (F.det, F.inv, F.cholesky, F.norm, lambda a: F.eigh(a)[1]):
        assert compute_gradient(function, np.ones((0, 0))).shape == (0, 0)


def compute_leibniz_det(a):
    """The determinant as a polynomial."""
    rows = np.arange(len(a))
    return sum(
        round(np.linalg.det(np.eye(len(a))[list(p)])) * F.prod(a[rows, list(p)])
        for p in itertools.permutations(rows)
    )


def generate_derivatives(function, a, count):
    """Successive gradients, each of a random projection of the one before."""
    rng, a = np.random.default_rng(0), fg.Variable(a)
    y = function(a)
    for _ in range(count):
        a.cleargrad()
        y.backward(create_graph=True)
        yield a.grad.data
        y = (a.grad * rng.normal(size=a.shape)).sum()


@pytest.mark.parametrize(
    ("a", "count"),
    [
        (np.zeros((1, 1)), 1),
        (np.zeros((2, 2)), 2),
        (np.ones((3, 3)), 2),
        (np.arange(9.0).reshape(3, 3), 2),
        (np.arange(1, 10).reshape(3, 3) / 10, 2),
        (np.array([[1, 2j, 3], [2, 4j, 6], [1j, 0, 1]]), 2),
        (sample_well_conditioned(np.random.default_rng(0), (4, 4)), 3),
    ],
)
def test_det_derivatives_match_leibniz_formula_at_singular_matrices(a, count):
    pairs = zip(
        generate_derivatives(F.det, a, count),
        generate_derivatives(compute_leibniz_det, a, count),
        strict=True,
    )
    for actual, expected in pairs:
        np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_eigh_and_svd_values_have_a_gradient_when_repeated():
    np.testing.assert_allclose(
        compute_gradient(lambda a: F.eigh(a)[0] ** 2, np.eye(3)), 2 * np.eye(3)
    )
    np.testing.assert_allclose(compute_gradient(lambda a: F.svd(a).S, np.eye(3, 2)), np.eye(3, 2))
    simple_gradient = compute_gradient(
        lambda a: F.eigh(a)[1][0, 2] * F.eigh(a)[1][2, 2], np.diag([1.0, 1, 3])
    )
    np.testing.assert_allclose(simple_gradient, [[0, 0, 0.25], [0, 0, 0], [0.25, 0, 0]])


def test_eigh_gradient_ignores_overwritten_eigenvectors():
    a = fg.Variable(np.diag([1.0, 2.0]))
    values, vectors = F.eigh(a)
    vectors.data[...] = 9
    values[0].backward()
    np.testing.assert_array_equal(a.grad, [[1, 0], [0, 0]])


def compute_polar_factors(a):
    u, s, vh = F.svd(a, False)
    return u @ vh, s


def compute_projectors(a):
    w, v = F.eigh(a)
    return w, F.einsum("ik,jk->kij", v, v.conj())


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        *((f, (3, 3)) for f in (F.inv, F.det, F.slogdet, F.cholesky, compute_projectors)),
        *itertools.product((F.qr, F.pinv, compute_polar_factors), [(3, 3), (4, 2), (2, 4)]),
        *((f, (2, 5)) for f in (F.norm, F.fft, F.ifft, F.irfft)),
        (lambda a: F.solve(a, a[0] ** 2), (3, 3)),
        (lambda a: F.norm(a, 3, 0), (3, 3)),
        (lambda a: F.einsum("ij,jk,ii->k", a, a, a), (3, 3)),
    ],
)
def test_linalg_complex_derivatives_match_finite_differences(function, shape):
    def sample_complex(shape, seed):
        return np.random.default_rng(seed).normal(size=(*shape, 2)) @ [1, 1j]

    def compute_loss(a):
        return sum((y * y * sample_complex(y.shape, 1)).real.sum() for y in as_list(function(a)))

    def compute_directional_derivative(a):
        compute_loss(a).backward(create_graph=True)
        total = (a.grad * sample_complex(shape, 2)).real.sum()
        a.cleargrad()
        return total

    a, step = (
        sample_well_conditioned(np.random.default_rng(0), shape) + sample_complex(shape, 3) / 10,
        sample_complex(shape, 4),
    )
    for f in (compute_loss, compute_directional_derivative):
        expected = estimate_derivative(lambda at, f=f: f(fg.Variable(at)).item(), [a], [step])
        assert np.vdot(compute_gradient(f, a), step).real == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("subscripts", ["ij,jk->k", "ij,kl->i", "ii,jk->"])
@pytest.mark.parametrize(
    "dtypes", [(bool, bool), (bool, np.int8), (np.uint8, np.uint8), (np.int8, np.float32)]
)
def test_einsum_of_narrow_dtypes_matches_numpy(subscripts, dtypes):
    a, b = (np.random.randint(0, 100, (4, 4)).astype(dtype) for dtype in dtypes)
    x = fg.Variable(a)
    y = F.einsum(subscripts, x, b)
    np.testing.assert_array_equal(y.data, np.einsum(subscripts, a, b), strict=True)
    y.backward()
    assert x.grad.shape == a.shape


def test_outer_preserves_signed_zeros():
    a, b = np.array([-1.0, 2.0]), np.array([0.0, -0.0, 3.0])
    np.testing.assert_array_equal(np.signbit(F.outer(a, b).data), np.signbit(np.outer(a, b)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
def test_einsum_gradient_as_multi_axis_outer_product(dtype):
    x = fg.Variable(np.ones((3, 5, 4, 7), dtype))
    v, gy = (np.random.randint(-9, 9, shape).astype(dtype) for shape in [(7, 5), (4, 3)])
    F.sum(F.einsum("ijkl,lj->ki", x, v) * gy).backward()
    np.testing.assert_array_equal(x.grad.data, np.einsum("ki,lj->ijkl", gy, v), strict=True)
