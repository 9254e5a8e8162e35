import copy
import pickle

import numpy as np
import pytest

import fastgrad as fg
import fastgrad.functions as F
import fastgrad.layers as L
from tests.dezero_peer import import_dezero

every_cell = pytest.mark.parametrize("cell", [L.RNN, L.LSTM, L.GRU])


def run_stepwise(layer, xs):
    return F.stack([layer(x) for x in xs])


def compute_results(layer, run, xs):
    """Return the outputs, final states and all gradients, starting from a reset state."""
    layer.reset_state()
    layer.cleargrads()
    xs = fg.Variable(xs)
    ys = run(layer, xs)
    states = [getattr(layer, name) for name in "hc" if hasattr(layer, name)]
    sum(F.sum(F.sin(y)) for y in (ys, *states)).backward()
    return [x.data for x in (ys, *states, xs.grad, *[param.grad for param in layer.params()])]


def assert_all_close(actual, expected):
    for actual_array, expected_array in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_array, expected_array, rtol=1e-9, atol=1e-11)


@every_cell
@pytest.mark.parametrize(
    "shape", [(1, 1, 1, 1), (5, 3, 2, 70), (4, 13, 300, 33), (3, 200, 4, 16), (3, 7, 2, 300)]
)
def test_unroll_matches_stepwise_calls_and_reference(cell, shape):
    layer, xs = cell(shape[-1], dtype=np.float64), np.random.randn(*shape[:-1])
    unrolled = compute_results(layer, cell.unroll, xs)
    assert_all_close(compute_results(layer, run_stepwise, xs), unrolled)
    with fg.using_config("kernels", False):
        assert_all_close(compute_results(layer, cell.unroll, xs), unrolled)
    layer.reset_state()
    with fg.no_grad():
        np.testing.assert_array_equal(layer.unroll(xs).data, unrolled[0])


@every_cell
@pytest.mark.parametrize("batch", [(), (0,), (2, 3)])
def test_unroll_and_forward_interleave_for_any_batch_shape(cell, batch):
    def run_mixed(layer, xs):
        return F.concatenate([layer.unroll(xs[:2]), layer(xs[2])[None], layer.unroll(xs[3:])])

    layer, xs = cell(4, 3, np.float64), np.random.randn(5, *batch, 3)
    with fg.using_config("kernels", False):
        expected = compute_results(layer, run_stepwise, xs)
    assert_all_close(compute_results(layer, run_mixed, xs), expected)


@every_cell
def test_unroll_records_one_node(cell):
    layer = cell(4)
    ys = layer.unroll(np.ones((6, 2, 3), np.float32))
    assert ys.dtype == np.float32
    assert all(x.creator is None for x in ys.creator.inputs)
    assert layer.h.creator is ys.creator


@every_cell
@pytest.mark.parametrize("run", [run_stepwise, lambda layer, xs: layer.unroll(xs)])
def test_recurrent_layer_is_bitwise_equal_across_thread_counts(cell, run, set_num_threads):
    layer, xs = cell(150, 11), np.random.randn(6, 29, 11).astype(np.float32)
    set_num_threads(1)
    expected = compute_results(layer, run, xs)
    set_num_threads(3)
    for actual_array, expected_array in zip(compute_results(layer, run, xs), expected, strict=True):
        np.testing.assert_array_equal(actual_array, expected_array)


@pytest.mark.parametrize("name", ["RNN", "LSTM"])
def test_recurrent_training_matches_dezero(name, monkeypatch):
    def generate_losses(library):
        np.random.seed(3)
        model = library.Model()
        model.cell, model.out = getattr(library.layers, name)(10), library.layers.Linear(1)
        optimizer = library.optimizers.Adam(0.01).setup(model)
        for window in wave:
            loss = 0
            for x in window:
                y = model.out(model.cell(np.sin(x)))
                loss += library.functions.mean_squared_error(y, np.sin(x + 0.1))
            model.cleargrads()
            loss.backward()
            loss.unchain_backward()
            optimizer.update()
            yield loss.data.item()

    dezero = import_dezero()
    for layer in dezero.layers.Linear, L.Linear, getattr(L, name):
        defaults = [np.float64 if x is np.float32 else x for x in layer.__init__.__defaults__]
        monkeypatch.setattr(layer.__init__, "__defaults__", tuple(defaults))
    wave = 0.1 * np.arange(50 * 4).reshape(50, 4, 1, 1) + np.arange(3)[:, None]
    expected = list(generate_losses(dezero))
    assert expected[-1] < expected[0] / 10
    np.testing.assert_allclose(list(generate_losses(fg)), expected, rtol=1e-9)


def test_gru_matches_pytorch():
    torch = pytest.importorskip("torch")
    torch_gru, layer = torch.nn.GRU(3, 5).double(), L.GRU(5, 3, np.float64)
    w, u, b, c = (np.split(x.detach().numpy(), 3) for x in torch_gru.parameters())
    state = {"x2r/b": b[0] + c[0], "x2z/b": b[1] + c[1], "x2n/b": b[2], "h2n/b": c[2]}
    for i, gate in enumerate("rzn"):
        state |= {f"x2{gate}/W": w[i].T, f"h2{gate}/W": u[i].T}
    layer.load_state_dict(state)
    xs = np.random.randn(4, 2, 3)
    np.testing.assert_allclose(layer.unroll(xs).data, torch_gru(torch.tensor(xs))[0].detach())


@pytest.mark.parametrize("run", [run_stepwise, L.LSTM.unroll])
def test_unchain_backward_detaches_both_lstm_states(run):
    layer, early = L.LSTM(4), fg.Variable(np.ones((3, 2, 5)))
    F.sum(run(layer, early)).unchain_backward()
    assert layer.h.creator is layer.c.creator is None
    F.sum(layer(np.ones((2, 5)))).backward()
    assert early.grad is None


def test_lstm_differentiates_tied_computed_and_reused_weights():
    def run(layer, xs):
        ys, weight = [layer(xs[0])], layer.h2u.W
        layer.h2u.W = None
        layer.h2u.W = weight * 2
        ys += [layer(xs[1]), layer(xs[2]) * layer.x2f.W[0] + layer.x2f.b]
        layer.h2u.W = weight
        return F.stack(ys)

    layer, xs = L.LSTM(4, 3, np.float64), np.random.randn(3, 2, 3)
    layer.h2i.W = layer.h2f.W
    with fg.using_config("kernels", False):
        expected = compute_results(layer, run, xs)
    assert_all_close(compute_results(layer, run, xs), expected)


@pytest.mark.parametrize("run", [run_stepwise, L.LSTM.unroll])
@pytest.mark.parametrize("wrap", [fg.fuse, fg.checkpoint])
def test_lstm_composes_with_transforms(run, wrap):
    def loss(xs):
        layer.reset_state()
        return F.sum(F.sin(run(layer, xs * 2)))

    layer, xs = L.LSTM(40, 3, np.float64), fg.Variable(np.random.randn(3, 500, 3))
    with fg.detect_nan():
        loss(xs).backward()
    expected = [x.grad.data for x in (xs, *layer.params())]
    gx, param_gradients = fg.grad(lambda both: wrap(loss)(both[0]))([xs.data, layer])
    assert_all_close([gx, *param_gradients.values()], expected)
    derivative = fg.jvp(loss, (xs.data,), (np.ones(xs.shape),))[1]
    assert derivative.item() == pytest.approx(expected[0].sum())


def test_lstm_second_backward_accumulates_equal_gradients():
    layer = L.LSTM(4)
    loss = F.sum(run_stepwise(layer, np.random.randn(3, 2, 5)))
    loss.backward()
    first_gradients = [param.grad.data.copy() for param in layer.params()]
    loss.backward()
    assert_all_close([param.grad.data / 2 for param in layer.params()], first_gradients)


def test_gru_broadcasts_learned_initial_state():
    layer, start = L.GRU(4, 3), fg.Parameter(np.random.randn(4))
    layer.h = start
    F.sum(layer(np.ones((5, 3)))).backward()
    batch_gradient, start.grad, layer.h = start.grad.data, None, start
    F.sum(layer(np.ones(3))).backward()
    np.testing.assert_allclose(batch_gradient, 5 * start.grad.data)


def test_lstm_backward_detects_modified_weights():
    layer = L.LSTM(4)
    y = layer(np.ones((2, 3), np.float32))
    layer.h2o.W.data[0, 0] += 1
    with pytest.raises(RuntimeError, match="modified in place"):
        y.backward()


@every_cell
def test_recurrent_layer_copy_keeps_hidden_state(cell):
    layer, xs = cell(4), np.random.randn(3, 2, 5)
    layer.unroll(xs)
    clones = copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))
    expected = layer(xs[0]).data
    for clone in clones:
        np.testing.assert_array_equal(clone(xs[0]).data, expected)


@every_cell
def test_recurrent_layer_propagates_axis_names(cell):
    layer, xs = cell(4), fg.Variable(np.ones((3, 2, 5)), names=("time", "batch", "feature"))
    assert layer.unroll(xs).names == ("time", "batch", None)
    assert layer.h.names == layer(xs[0]).names == ("batch", None)


@every_cell
def test_recurrent_layer_rejects_invalid_shapes(cell):
    layer = cell(4, in_size=3)
    layer(np.ones((2, 3)))
    with pytest.raises(ValueError, match="reset_state"):
        layer(np.ones((5, 3)))
    with pytest.raises(ValueError, match="x has 7 features"):
        layer(np.ones((2, 7)))
    with pytest.raises(ValueError, match="at least one step"):
        layer.unroll(np.ones((0, 2, 3)))
    with pytest.raises(ValueError, match="hidden_size"):
        cell(0)


@every_cell
@pytest.mark.parametrize("run", [run_stepwise, lambda layer, xs: layer.unroll(xs)])
def test_backward_through_stale_state_names_reset_state(cell, run):
    layer, xs = cell(4), np.ones((2, 2, 3), np.float32)
    F.sum(run(layer, xs)).backward()
    fg.optimizers.SGD().setup(layer).update()
    with pytest.raises(RuntimeError, match=r"reset_state\(\).*unchain_backward\(\)"):
        F.sum(run(layer, xs)).backward()


def test_detect_nan_preserves_second_derivative_of_recurrent_weights():
    def compute_second_derivative():
        layer.reset_state()
        layer.cleargrads()
        F.sum(layer.unroll(xs)).backward(create_graph=True)
        penalty = F.sum(layer.h2u.W.grad**2)
        layer.cleargrads()
        penalty.backward()
        return layer.x2u.W.grad.data

    layer, xs = L.LSTM(4, 3, np.float64), np.random.randn(3, 2, 3)
    expected = compute_second_derivative()
    with fg.detect_nan():
        np.testing.assert_array_equal(compute_second_derivative(), expected)


@every_cell
@pytest.mark.parametrize("run", [run_stepwise, lambda layer, xs: layer.unroll(xs)])
def test_recurrent_layer_calls_replaced_members(cell, run):
    layer, xs = cell(3, 2, np.float64), np.random.randn(4, 5, 2)
    members = {name: x for name, x in vars(layer).items() if isinstance(x, L.Linear)}
    expected = compute_results(layer, run, -xs)
    expected[-1 - len(list(layer.params()))] *= -1  # the gradient of xs
    for name, member in members.items():
        if name.startswith("x2"):
            setattr(layer, name, fg.models.Sequential(F.neg, member))
    assert_all_close(compute_results(layer, run, xs), expected)


def test_rnn_adds_bias_of_replaced_hidden_projection():
    layer = L.RNN(1, 1)
    layer.h2h = L.Linear(1, in_size=1)
    layer.h2h.b.data += 1
    assert layer(np.zeros((1, 1), np.float32)).item() == pytest.approx(np.tanh(1))
