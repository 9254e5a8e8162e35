import itertools
import operator
import struct
import subprocess
import sys

import numpy as np
import pytest

import fastgrad as fg
import fastgrad.functions as F

# Each short name, NumPy's name for it, and its code in `struct`.
DTYPES = {
    "u8": ("uint8", "B"),
    "u16": ("uint16", "H"),
    "u32": ("uint32", "I"),
    "u64": ("uint64", "Q"),
    "s8": ("int8", "b"),
    "s16": ("int16", "h"),
    "s32": ("int32", "i"),
    "s64": ("int64", "q"),
    "f16": ("float16", "e"),
    "bf16": ("bfloat16", None),
    "f32": ("float32", "f"),
    "f64": ("float64", "d"),
    "c64": ("complex64", "f"),
    "c128": ("complex128", "d"),
}
every_dtype = pytest.mark.parametrize("name", DTYPES)
half_dtypes = pytest.mark.parametrize("name", ["f16", "bf16"])
UNARY = """neg square abs sign sqrt rsqrt cbrt reciprocal exp exp2 expm1 log log2 log10 log1p erf
    sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh floor ceil trunc rint
    round relu leaky_relu elu sigmoid softplus silu gelu angle real imag conj nan_to_num"""
BINARY = (
    "add sub mul div pow maximum minimum hypot arctan2 logaddexp remainder floor_divide copysign"
)


def make_variable(values, name, **options):
    return fg.Variable(values, dtype=getattr(fg, name), **options)


@every_dtype
def test_constructor_and_repr(name):
    x = make_variable([[1, 2], [3, 4]], name, names=("y", "x"))
    assert x.dtype.name == DTYPES[name][0]
    assert x.tolist() == [[1, 2], [3, 4]]
    assert repr(x).startswith("variable([[1")
    assert repr(x).endswith(f" {name}[y: 2][x: 2]")


@every_dtype
@pytest.mark.filterwarnings("ignore:Casting complex values")
def test_astype_to_every_dtype(name):
    for other in DTYPES:
        y = make_variable([0, 1, 100], name).astype(getattr(fg, other))
        assert (y.dtype.name, y.tolist()) == (DTYPES[other][0], [0, 1, 100])


@every_dtype
@pytest.mark.filterwarnings("error")
def test_arithmetic_and_gradient_dtype(name):
    x = make_variable([1, 2, 3], name)
    y = F.where(x == 2, x, x * x + 2 * x - 1)
    assert (y.dtype, y.tolist()) == (x.dtype, [2, 2, 14])
    y.sum().backward()
    assert x.grad.tolist() == [4, 1, 8]
    assert x.grad.dtype == (np.float64 if name[0] in "us" else x.dtype)
    assert (x @ x).item() == 14


@every_dtype
def test_to_binary_and_from_binary(name):
    numbers = [1, 3, 2, 4]
    if name == "bf16":  # the upper half of a float32
        words = struct.unpack("=4I", struct.pack("=4f", *numbers))
        expected = struct.pack("=4H", *(word >> 16 for word in words))
    else:
        parts = [part for n in numbers for part in (n, 0)] if name[0] == "c" else numbers
        expected = struct.pack(f"={len(parts)}{DTYPES[name][1]}", *parts)
    assert make_variable([[1, 2], [3, 4]], name).T.to_binary() == expected
    x = fg.from_binary(expected, getattr(fg, name))
    assert (x.dtype.name, x.tolist()) == (DTYPES[name][0], numbers)


def test_to_binary_is_in_native_order():
    swapped = np.array([1, 2], fg.s16.newbyteorder())
    assert fg.Variable(swapped).to_binary() == struct.pack("=2h", 1, 2)


def test_from_binary_takes_a_shape_and_names_and_owns_its_memory():
    data = bytearray(range(6))
    x = fg.from_binary(data, fg.u8, shape=(2, -1), names=("y", "x"))
    data[0] = 9
    x.data[1, 2] = 7
    assert (x.tolist(), x.names) == ([[0, 1, 2], [3, 4, 7]], ("y", "x"))
    assert fg.from_binary(b"", fg.f32).shape == (0,)


def test_from_binary_rejects_wrong_length():
    with pytest.raises(ValueError, match=r"from_binary: 5 bytes .* float32"):
        fg.from_binary(bytes(5), fg.f32)
    with pytest.raises(ValueError, match=r"from_binary: 8 bytes .* \(3,\)"):
        fg.from_binary(bytes(8), fg.f32, shape=(3,))


def test_dtype_strings_follow_numpy():
    assert fg.Variable([1], dtype="u8").dtype == fg.u64


def test_bfloat16_is_imported_only_on_request():
    script = (
        "import sys, fastgrad; assert 'ml_dtypes' not in sys.modules; from fastgrad import bf16"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    assert not hasattr(fg, "bf32")


@pytest.mark.parametrize("op", [operator.add, operator.truediv, operator.pow, np.maximum])
def test_promotion_matches_numpy(op):
    dtypes = [np.bool_, *(getattr(fg, name) for name in DTYPES if name != "bf16")]
    for first, second in itertools.product(dtypes, repeat=2):
        a = np.ones(2, first)
        for b in np.ones(2, second), np.ones((), second)[()], True, 2, 0.5, 1j:
            assert op(fg.Variable(a), b).dtype == op(a, b).dtype, (a, b)
            assert op(b, fg.Variable(a)).dtype == op(b, a).dtype, (b, a)


def test_bfloat16_promotes_as_float16_does():
    x = make_variable([1], "bf16")
    for other, expected in [
        *[(name, "bf16") for name in ("u8", "s8", "bf16")],
        *[(name, "f32") for name in ("s16", "f16", "f32")],
        *[(name, "f64") for name in ("s32", "u64", "f64")],
        ("c64", "c64"),
    ]:
        y = make_variable([1], other)
        assert (x + y).dtype == (y * x).dtype == getattr(fg, expected), other
    assert (x * 1j).dtype == fg.c64


@pytest.mark.parametrize("name", ["f16", "bf16", "f32"])
def test_python_scalars_never_widen(name):
    x = make_variable([0.1, 2], name)
    ys = [x * 0.5, 2 - x, 0.5**x, x % 0.3, x.clip(0.5), F.where(x > 1, 0.5, x), F.maximum(x, 0.5)]
    ys += [F.leaky_relu(x), F.elu(x), F.softplus(x, 2), F.round(x, 1), F.deg2rad(x), x.mean()]
    assert [y.dtype for y in ys] == [x.dtype] * len(ys)
    assert (x == 0.1).tolist() == [True, False]


@half_dtypes
@pytest.mark.parametrize("function", UNARY.split() + BINARY.split())
@pytest.mark.filterwarnings("error")
def test_half_precision_ops_are_computed_in_float32_and_rounded_once(name, function):
    values = [-30, -2.3, -0.7, 0, 0.01, 0.4, 1.7, 9, np.inf, np.nan]
    xs = [make_variable(values, name), make_variable(values[::-1], name)][
        : 1 + (function in BINARY.split())
    ]
    y = getattr(F, function)(*xs)
    in_float32 = getattr(F, function)(*[x.astype(fg.f32) for x in xs])
    with np.errstate(over="ignore"):
        expected = in_float32.data.astype(y.dtype).tolist()
    # The largest finite number, which nan_to_num returns, depends on the dtype.
    finite = slice(8 if function == "nan_to_num" else None)
    assert y.dtype == xs[0].dtype
    np.testing.assert_array_equal(y.tolist()[finite], expected[finite])


@half_dtypes
def test_half_precision_sums_accumulate_in_float32(name):
    # In either type, 4096 + 1 rounds back to 4096.
    x = make_variable(np.ones((8192, 2)), name)
    for y, expected in (x.sum(0), 8192), (x.mean(0), 1), (x.T @ x, 8192):
        assert y.dtype == x.dtype
        assert (y == expected).all()
    bias = make_variable([0, 0], name)
    (x + bias).backward()
    assert bias.grad.tolist() == [8192, 8192]


@half_dtypes
@pytest.mark.filterwarnings("error")
def test_half_precision_nan_comparison_does_not_warn(name):
    x = make_variable([np.nan, 1, -1], name)
    assert (x > 0).tolist() == [False, True, False]
    assert F.isnan(x).tolist() == [True, False, False]


@pytest.mark.parametrize("function", UNARY.split())
@pytest.mark.parametrize("name", ["u8", "s64"])
def test_unary_op_on_integers_matches_float64(name, function):
    x, exact = make_variable([1, 2, 9], name), make_variable([1, 2, 9], "f64")
    y, expected = getattr(F, function)(x), getattr(F, function)(exact)
    wrapped = expected % 256 if y.dtype == fg.u8 else expected
    tolerance = np.finfo(y.dtype).eps * 4 if y.dtype.kind == "f" else 0
    np.testing.assert_allclose(y.data, wrapped.data, rtol=tolerance)


def test_half_precision_gradients_are_computed_in_float32():
    x = fg.Variable(np.float16([1e-3]))
    (x * 1e5 * 1e-3).backward()  # 1e5 overflows float16
    assert x.grad.item() == pytest.approx(100, rel=2e-3)
