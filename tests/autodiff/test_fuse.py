import copy
import pickle
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastgrad as fg
import fastgrad.functions as F
import fastgrad.layers as L
from tests.layouts import LAYOUTS

SHAPE = (256, 257)  # large enough to be deferred
STEPS = [
    lambda a, b: (a + b) * 0.5,
    lambda a, b: F.tanh(a * b),
    lambda a, b: F.sin(a) - b * 0.25,
    lambda a, b: F.sigmoid(a) * b,
    lambda a, b: a / (b * b + 1),
    lambda a, b: a * (b > 0),
    lambda a, b: a - F.mean(b),
    lambda a, b: F.cos(a) if a.data.flat[0] > 0 else -b,
]


@pytest.mark.parametrize("backward_inside", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_fuse_matches_eager_on_random_programs(seed, backward_inside):
    def run(wrap):
        rng = np.random.default_rng(seed)
        inputs = [fg.Variable(rng.normal(size=shape)) for shape in (SHAPE, SHAPE, SHAPE[1:])]
        kept = []

        def program(*values):
            values = list(values)
            y = values[0] * values[1] + values[2]
            for _ in range(rng.integers(1, 50)):
                y = STEPS[rng.integers(len(STEPS))](y, values[rng.integers(len(values))])
                if rng.random() < 0.3:
                    values.append(y)
                if rng.random() < 0.1:
                    kept.append(y)
            loss = F.sum(y * values[0] + values[1] * values[2])
            if backward_inside:
                loss.backward()
            return loss

        loss = wrap(program)(*inputs)
        if not backward_inside:
            loss.backward()
        return [x.data for x in [loss, *kept, *(x.grad for x in inputs)]]

    for fused, eager in zip(run(fg.fuse), run(lambda f: f), strict=True):
        np.testing.assert_allclose(fused, eager, rtol=1e-9, atol=1e-10, strict=True)


def test_fuse_write_through_data_does_not_affect_earlier_ops():
    @fg.fuse
    def f(x):
        before = x + 1
        x.data[...] = 5
        return before, x + 1

    before, after = f(fg.Variable(np.zeros(SHAPE)))
    assert (before.data == 1).all() and (after.data == 6).all()


def test_fuse_materializes_values_after_exception():
    kept = []

    @fg.fuse
    def f(x):
        kept.append(x * 2 + 1)
        raise KeyError

    with pytest.raises(KeyError):
        f(fg.Variable(np.ones(SHAPE)))
    assert (kept[0].data == 3).all()


def test_fused_chain_allocates_fewer_arrays():
    def chain(x):
        for _ in range(6):
            x = x + 1
        return x

    def measure_peak(f):
        x = fg.Variable(np.ones(SHAPE))
        fg.release_memory()  # reused buffers would not show
        tracemalloc.start()
        try:
            f(x)
            return tracemalloc.get_traced_memory()[1] / x.data.nbytes
        finally:
            tracemalloc.stop()

    assert measure_peak(fg.fuse(chain)) < 1.5 < measure_peak(chain)


def sample_variable(shape=SHAPE, dtype=np.float64, **options):
    return fg.Variable(np.random.randn(*shape), dtype=dtype, **options)


def assert_fused_matches_eager(run_scenario, tolerance=1e-11):
    """Run ``run_scenario(wrap)``, which yields Variables or arrays, with `fuse` and without."""

    def run(wrap):
        np.random.seed(1)
        results = [x if isinstance(x, fg.Variable) else fg.Variable(x) for x in run_scenario(wrap)]
        return [(x.names, x.requires_grad, x.data) for x in results]

    fused, eager = run(fg.fuse), run(lambda f: f)
    assert eager
    for (*attributes, values), (*expected_attributes, expected) in zip(fused, eager, strict=True):
        assert attributes == expected_attributes
        scale = np.abs(expected[np.isfinite(expected)].astype(complex)).max(initial=0)
        np.testing.assert_allclose(values, expected, tolerance, tolerance * scale, strict=True)


def run_forward_backward(f, *xs):
    y = f(*xs)
    F.sum(y * y).backward()
    results = [y, *(x.grad for x in xs)]
    for x in xs:
        x.cleargrad()
    return results


def compute_wave(x):
    return F.sin(x * 2) * x + 1


def test_fuse_supports_data_dependent_control_flow():
    def f(x):
        y = x * 2 if F.mean(x + 1) > 1 else -x
        while F.max(F.abs(y)).item() > 1:
            y = y * 0.5
        return y

    def run_scenario(wrap):
        g = wrap(f)
        for shift in (1, -1, 30):
            yield from run_forward_backward(g, fg.Variable(sample_variable().data + shift))

    assert_fused_matches_eager(run_scenario)


def test_fuse_prints_values_on_every_call(capsys):
    def f(x):
        y = x * 2 + 1
        print(y.shape, y.dtype, len(y), y, f"{F.sum(y):.1f}")

    outputs = []
    for g in (fg.fuse(f), f):
        for value in (1.0, 2.0):
            g(fg.Variable(np.full(SHAPE, value)))
        outputs.append(capsys.readouterr().out)
    assert outputs[0] == outputs[1] and "5. 5." in outputs[0]


@pytest.mark.parametrize("shape", [(), SHAPE[1:], SHAPE], ids=str)
def test_fuse_closures_and_constants_may_change_at_any_time(shape):
    def run_scenario(wrap):
        x, constant, rate = sample_variable(), np.zeros(shape), 0

        @wrap
        def f():
            before = x * rate + constant
            constant[...] += 1
            return before, x * rate + constant

        for step in (2, 0.5, 0, 1, -1.0):
            rate = step
            yield from f()

    assert_fused_matches_eager(run_scenario)


def test_fuse_dropout_and_batch_norm_follow_the_mode_and_the_seed():
    def run_scenario(wrap):
        norm, x = L.BatchNorm(), sample_variable()
        f = wrap(lambda x: F.dropout(F.tanh(norm(x * 2 + 1)) + x, 0.3) * 2)
        for train in (True, True, False, True):
            with fg.using_config("train", train):
                yield from run_forward_backward(f, x)
        yield from norm.state_dict().values()
        yield np.random.rand()

    assert_fused_matches_eager(run_scenario)


@pytest.mark.parametrize("mode", ["enable_backprop", "kernels"])
def test_fuse_mode_may_change_inside(mode):
    def f(x):
        early = F.tanh(x)
        with fg.using_config(mode, False):
            middle = early * x
        return middle * x + early

    assert_fused_matches_eager(lambda wrap: run_forward_backward(wrap(f), sample_variable()))


def test_fuse_accepts_new_shapes_and_layouts():
    def run_scenario(wrap):
        f = wrap(lambda a, b: compute_wave(a * b) - F.mean(F.tanh(a + b), -1, keepdims=True))
        for shapes in [
            (SHAPE, SHAPE),
            ((3,), (3,)),
            ((65_535,), ()),
            ((65_536,), (1,)),
            ((300, 1), (1, 301)),
            ((2, *SHAPE), SHAPE),
            ((0, 1, 1), SHAPE),
        ]:
            yield from run_forward_backward(f, *map(sample_variable, shapes))
        for layout in LAYOUTS:
            yield from run_forward_backward(
                f, fg.Variable(layout(sample_variable().data)), sample_variable()
            )

    assert_fused_matches_eager(run_scenario)


def test_fuse_names_align_and_are_kept():
    def run_scenario(wrap):
        f = wrap(lambda a, b: compute_wave(a * b) + F.sum(F.tanh(a) + b, "row"))
        a = sample_variable(names=("row", "column"))
        yield from run_forward_backward(f, a, sample_variable(SHAPE[::-1], names=("column", "row")))
        yield from run_forward_backward(f, a, sample_variable(SHAPE[:1], names=("row",)))

    assert_fused_matches_eager(run_scenario)


@pytest.mark.parametrize("first", ["f2", "f4", "f8", "i4", "?", "c16"])
@pytest.mark.parametrize("second", ["f4", "f8", "i1"])
def test_fuse_matches_eager_dtypes(first, second):
    def run_scenario(wrap):
        # Small whole numbers keep every type exact.
        a, b = (fg.Variable(np.random.randint(3, size=SHAPE), dtype=t) for t in (first, second))
        f = wrap(lambda a, b: F.where(b > 0, a * 0.5 + b, a * b) * (b - 1))
        y = f(a, b)
        y.backward()
        return y, a.grad, b.grad

    assert_fused_matches_eager(run_scenario, tolerance=0)


def test_fuse_unselected_branch_makes_no_nan():
    x = fg.Variable(np.resize([0.0, 2.0], SHAPE))
    fg.fuse(lambda x: F.sum(F.where(x > 0, F.log(x), 0)))(x).backward()
    np.testing.assert_array_equal(x.grad.data, np.resize([0, 0.5], SHAPE))


TRANSFORMS = {
    "grad": fg.grad,
    "second": lambda f: fg.grad(lambda x: F.sum(fg.grad(f)(x) ** 2)),
    "jvp": lambda f: lambda x: fg.jvp(f, (x,), (np.ones(SHAPE),))[1],
    "hvp": lambda f: lambda x: fg.hvp(f, x, np.ones(SHAPE)),
    "checkpoint": lambda f: fg.grad(fg.checkpoint(f)),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_fuse_transforms_inside_outside_and_both(name):
    def run_scenario(wrap):
        def f(x):
            return F.sum(compute_wave(x) * F.tanh(x))

        transform, x = TRANSFORMS[name], sample_variable().data
        return [g(x) for g in (transform(wrap(f)), wrap(transform(f)), wrap(transform(wrap(f))))]

    assert_fused_matches_eager(run_scenario)


def test_fuse_custom_function_receives_arrays():
    class Cube(fg.Function):
        def forward(self, x):
            assert type(x) is np.ndarray
            return x**3

        def backward(self, gy):
            return gy.data * 3 * self.inputs[0].data ** 2

    def run_scenario(wrap):
        return run_forward_backward(
            wrap(lambda x: compute_wave(Cube()(F.tanh(x) + 1))), sample_variable()
        )

    assert_fused_matches_eager(run_scenario)


@pytest.mark.parametrize("name", ["SGD", "MomentumSGD", "Adam"])
def test_fuse_training_step_uses_current_learning_rate(name):
    def run_scenario(wrap):
        model = fg.Layer()
        model.W, model.b = (fg.Parameter(np.random.randn(*s)) for s in (SHAPE, SHAPE[1:]))
        optimizer = getattr(fg.optimizers, name)().setup(model)
        optimizer.add_hook(fg.optimizers.WeightDecay(0.1))

        @wrap
        def step():
            before = model.W * 2 + model.b  # nothing reads it until after the update
            loss = F.sum(compute_wave(model.W + model.b))
            model.cleargrads()
            loss.backward()
            optimizer.update()
            return loss, before, model.W * 2

        for rate in (0.01, 0.001, 0.005):
            optimizer.lr = rate
            yield from step()
        yield model.b

    assert_fused_matches_eager(run_scenario)


def test_fuse_write_after_return_does_not_affect_the_result():
    array = np.ones(SHAPE)
    results = fg.fuse(lambda x: {"nested": [x * 2 + 1]})(fg.Variable(array))
    array[...] = 9
    assert (results["nested"][0].data == 3).all()


def test_fuse_shape_error_is_raised_at_its_op_and_ends_fusion():
    reached = []

    @fg.fuse
    def f(a, b):
        y = a * 2 + b
        reached.append(y)

    with pytest.raises(ValueError, match=r"\(256, 257\).*\(257, 256\)"):
        f(sample_variable(), sample_variable(SHAPE[::-1]))
    array = np.ones(SHAPE)
    y = fg.Variable(array) * 2
    array[...] = 9
    assert not reached and (y.data == 2).all()


def test_fuse_is_thread_local_and_other_threads_can_read_lazy_arrays():
    def other(deferred):
        array = np.ones(SHAPE)
        y = fg.Variable(array) * 2
        array[...] = 9
        return (y + deferred).data

    @fg.fuse
    def f(x):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(other, x * 3).result()

    assert (f(fg.Variable(np.ones(SHAPE))) == 5).all()


def test_threads_share_one_fused_function():
    def run_scenario(wrap):
        barrier = threading.Barrier(3, timeout=60)

        @wrap
        def f(x):
            y = compute_wave(x)
            barrier.wait()
            return F.tanh(y) * x

        with ThreadPoolExecutor(3) as pool:
            for results in pool.map(
                run_forward_backward, [f] * 9, [sample_variable() for _ in range(9)]
            ):
                yield from results

    assert_fused_matches_eager(run_scenario)


@fg.fuse
def fused_function(x, *, scale=1):
    """Scale x."""
    return x * scale


def test_fused_function_binds_pickles_and_keeps_its_name():
    class Scaler:
        scale = 3

        @fg.fuse
        def apply(self, x):
            return fused_function(x, scale=self.scale)

    x = fg.Variable(np.ones(SHAPE))
    assert (Scaler().apply(x).data == 3).all()
    assert (fused_function.__name__, fused_function.__doc__) == ("fused_function", "Scale x.")
    assert (
        pickle.loads(pickle.dumps(fused_function))
        is copy.deepcopy(fused_function)
        is fused_function
    )
    with pytest.raises(TypeError, match="fuse: expected a function"):
        fg.fuse(x.data)


@pytest.mark.parametrize("seed", [1.0, 3.0])
def test_fuse_matches_eager_with_common_subexpressions_and_unit_gradient(seed):
    x = sample_variable()
    loss = fg.fuse(lambda x: F.sum(F.exp(x) * F.exp(x) + x * x))(x)
    loss.grad = np.asarray(seed, loss.dtype)
    loss.backward()
    expected = seed * (2 * np.exp(2 * x.data) + 2 * x.data)
    np.testing.assert_allclose(x.grad.data, expected, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("is_leaf", [True, False])
def test_fuse_write_through_an_alias_does_not_affect_earlier_ops(is_leaf):
    def run_scenario(wrap):
        @wrap
        def f(x):
            x = x if is_leaf else x + 1
            early = F.tanh(x) * 2
            alias = x.data
            late = early + x
            alias[3, 5] = 100
            return early, late, late + x

        return f(sample_variable())

    assert_fused_matches_eager(run_scenario)


def test_fuse_intermediate_that_was_not_stored_keeps_its_value_after_a_write():
    x, kept = fg.Parameter(np.ones(SHAPE)), []
    fg.fuse(lambda: kept.append(x * 2 + 1) or F.sum(kept[0]))().backward()
    fg.optimizers.SGD(1.0).setup(x).update()
    assert (kept[0].data == 3).all() and (x.data == -1).all()


def test_fuse_modified_saved_input_raises_in_backward():
    x = sample_variable()
    loss = fg.fuse(lambda x: F.sum(compute_wave(x)))(x)
    x.data[7, 7] += 1
    with pytest.raises(RuntimeError, match="modified in place"):
        loss.backward()
