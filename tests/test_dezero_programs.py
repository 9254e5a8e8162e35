"""Programs as readers of the DeZero book write them. Each takes the package to run on."""

import inspect
import math
import shutil

import numpy as np
import pytest

import fastgrad as fg
from tests.dezero_peer import import_dezero

NAMES = {
    "": """Variable Parameter Function Config using_config no_grad test_mode as_array as_variable
        Layer Model Dataset DataLoader SeqDataLoader""",
    "functions": """add sub rsub mul div neg pow sin cos tanh exp log sigmoid relu leaky_relu clip
        softmax log_softmax reshape transpose get_item expand_dims sum_to broadcast_to flatten sum
        average mean max min matmul linear embed_id dropout softmax_cross_entropy
        mean_squared_error sigmoid_cross_entropy binary_cross_entropy accuracy batch_norm conv2d
        deconv2d pooling average_pooling im2col col2im batch_nrom linear_simple sigmoid_simple
        softmax_simple mean_squared_error_simple softmax_cross_entropy_simple conv2d_simple
        pooling_simple""",
    "layers": "Layer Linear Conv2d Deconv2d RNN LSTM EmbedID BatchNorm",
    "models": "Model Sequential MLP VGG16 ResNet ResNet50 ResNet101 ResNet152",
    "optimizers": """Optimizer SGD MomentumSGD AdaGrad AdaDelta Adam WeightDecay ClipGrad
        FreezeParam""",
    "datasets": "Dataset get_spiral Spiral SinCurve MNIST CIFAR10 CIFAR100 ImageNet Shakespear",
    "dataloaders": "DataLoader SeqDataLoader",
    "transforms": """Compose Convert Resize CenterCrop ToArray ToPIL Normalize Flatten AsType
        ToFloat ToInt RandomHorizontalFlip""",
    "utils": """get_dot_graph plot_dot_graph gradient_check numerical_grad array_equal
        array_allclose sum_to logsumexp get_file get_conv_outsize get_deconv_outsize pair""",
    "cuda": "gpu_enable get_array_module as_numpy as_cupy",
}


def get_namespace(package, module):
    return getattr(package, module) if module else package


@pytest.mark.parametrize("module", NAMES)
def test_dezero_names_exist(module):
    assert [
        name for name in NAMES[module].split() if not hasattr(get_namespace(fg, module), name)
    ] == []


@pytest.mark.parametrize("module", [module for module in NAMES if module])
def test_signatures_match_dezero(module):
    peer = get_namespace(import_dezero(), module)
    for name in set(NAMES[module].split()) & set(vars(peer)) - {"gpu_enable", "Layer", "Model"}:
        expected, actual = (
            list(inspect.signature(getattr(source, name)).parameters.values())
            for source in (peer, get_namespace(fg, module))
        )
        assert [p.name for p in actual[: len(expected)]] == [p.name for p in expected], name
        for expected_parameter, actual_parameter in zip(expected, actual, strict=False):
            if expected_parameter.default is None or isinstance(
                expected_parameter.default, int | float | str
            ):
                assert actual_parameter.default == expected_parameter.default, (
                    name,
                    expected_parameter.name,
                )


def test_function_without_backward_runs_forward():
    class Square(fg.Function):
        def forward(self, x):
            return x**2

    class Exp(fg.Function):
        def forward(self, x):
            return np.exp(x)

    assert Square()(fg.Variable(10)).data == 100
    assert Square()(Exp()(Square()(fg.Variable(np.array(0.5))))).data == 1.648721270700128


def run_user_functions(dz):
    class Sin(dz.Function):
        def forward(self, x):
            return dz.cuda.get_array_module(x).sin(x)

        def backward(self, gy):
            return gy * np.cos(self.inputs[0].data)

    class Scaled(dz.Function):
        def __init__(self, factor):
            self.factor = factor

        def forward(self, x0, x1):
            return np.exp(x0) * self.factor, x0 + x1

        def backward(self, gy0, gy1):
            return gy0 * self.outputs[0]() + gy1, gy1

    x, z = dz.Variable(np.array([0.5, 1.0])), dz.Variable(np.array([2.0, 3.0]))
    a, b = Scaled(3.0)(Sin()(x), z)
    y = 2.0 / a - np.array([1.0, 2.0]) * b**2 + (1 - a)
    y.backward(retain_grad=True)
    return y.data, y.grad.data, a.grad.data, x.grad.data, z.grad.data, y.generation


def run_taylor_series(dz):
    x, y = dz.Variable(np.array(np.pi / 4)), 0
    for i in range(100):
        term = (-1) ** i / math.factorial(2 * i + 1) * x ** (2 * i + 1)
        y = y + term
        if abs(term.data) < 1e-4:
            break
    y.backward()
    return y.data, x.grad.data


def run_newtons_method(dz):
    x, iterates = dz.Variable(np.array(2.0)), []
    for _ in range(8):
        y = x**4 - 2 * x**2
        x.cleargrad()
        y.backward(create_graph=True)
        gx = x.grad
        x.cleargrad()
        gx.backward()
        x.data -= gx.data / x.grad.data
        iterates.append(float(x.data))
    return iterates


def run_higher_derivatives(dz):
    x, derivatives = dz.Variable(np.linspace(-2, 2, 5)), []
    y = dz.functions.tanh(x) + dz.functions.sin(x)
    for _ in range(5):
        x.cleargrad()
        y.backward(create_graph=True)
        y = x.grad
        derivatives.append(y.data)
    return derivatives


def run_double_backpropagation(dz):
    x = dz.Variable(np.array(2.0))
    y = x**2
    y.backward(create_graph=True)
    gx = x.grad
    x.cleargrad()
    (gx**3 + y).backward()
    return [x.grad.data]


def run_linear_regression(dz):
    F = dz.functions
    x = np.random.rand(100, 1)
    x, y = dz.Variable(x), dz.Variable(5 + 2 * x + np.random.rand(100, 1))
    W, b = dz.Variable(np.zeros((1, 1))), dz.Variable(np.zeros(1))
    for _ in range(20):
        error = y - (F.matmul(x, W) + b)
        loss = F.sum(error**2) / len(error)
        W.cleargrad()
        b.cleargrad()
        loss.backward()
        W.data -= 0.1 * W.grad.data
        b.data -= 0.1 * b.grad.data
    return W.data, b.data, loss.data


def run_manual_sgd(dz):
    F, L = dz.functions, dz.layers

    class TwoLayerNet(dz.Model):
        def __init__(self, hidden_size, out_size):
            super().__init__()
            self.l1, self.l2 = L.Linear(hidden_size), L.Linear(out_size)

        def forward(self, x):
            return self.l2(F.sigmoid(self.l1(x)))

    x = np.random.rand(100, 1)
    y, model = np.sin(2 * np.pi * x) + np.random.rand(100, 1), TwoLayerNet(10, 1)
    for _ in range(20):
        loss = F.mean_squared_error(y, model(x))
        model.cleargrads()
        loss.backward()
        for p in model.params():
            p.data -= 0.2 * p.grad.data
    return loss.data, model.l1.W.data


def run_custom_optimizer(dz):
    class Momentum(dz.optimizers.Optimizer):
        def __init__(self, lr):
            super().__init__()
            self.lr, self.vs = lr, {}

        def update_one(self, param):
            v = self.vs.setdefault(id(param), np.zeros_like(param.data))
            v *= 0.9
            v -= self.lr * param.grad.data
            param.data += v

    model = dz.models.MLP((10, 3))
    loader = dz.DataLoader(load_spiral(dz), 30)
    return train_epoch(dz, model, Momentum(0.5).setup(model), loader)


def load_spiral(dz, train=True):
    dataset = dz.datasets.Spiral(train)
    np.random.seed(0)  # DeZero's Spiral reseeds np.random, and fastgrad's does not
    return dataset


def train_epoch(dz, model, optimizer, loader):
    history = []
    for x, t in loader:
        y = model(x)
        loss = dz.functions.softmax_cross_entropy(y, t)
        model.cleargrads()
        loss.backward()
        optimizer.update()
        history += float(loss.data) * len(t), float(dz.functions.accuracy(y, t).data)
    return history


def run_spiral(dz):
    train_set = load_spiral(dz)
    train, test = dz.DataLoader(train_set, 30), dz.DataLoader(load_spiral(dz, False), 30, False)
    model = dz.models.MLP((10, 3))
    optimizer = dz.optimizers.SGD(1.0).setup(model)
    history = train_epoch(dz, model, optimizer, train) + train_epoch(dz, model, optimizer, train)
    with dz.no_grad():
        scores = [model(x).data for x, _ in test]
    return *history, *scores, *train_set[7], len(train_set), train.max_iter


def make_mnist_loader(dz, shape):
    """Return a loader over 100 images of the MNIST sample, through a user-defined Dataset."""
    sample = fg.datasets.MNIST(transform=None, root=fg.datasets.MNIST_SAMPLE)

    class Digits(dz.Dataset):
        def prepare(self):
            self.data, self.label = sample.data[:100], sample.label[:100]

    T = dz.transforms
    steps = [T.ToFloat(), T.Normalize(0.0, 255.0), lambda x: x.reshape(shape)]
    return dz.DataLoader(Digits(transform=T.Compose(steps)), 20)


def run_mnist(dz):
    model = dz.models.MLP((20, 10), activation=dz.functions.relu)
    optimizer = dz.optimizers.MomentumSGD().setup(model)
    optimizer.add_hook(dz.optimizers.WeightDecay(1e-4))
    return train_epoch(dz, model, optimizer, make_mnist_loader(dz, -1))


def run_convolutional_network(dz):
    F, L = dz.functions, dz.layers

    class Net(dz.Model):
        def __init__(self):
            super().__init__()
            self.conv, self.fc = L.Conv2d(4, kernel_size=3, stride=1, pad=1), L.Linear(10)

        def forward(self, x):
            x = F.pooling(F.relu(self.conv(x)), 2, 2)
            with dz.test_mode():
                return self.fc(F.dropout(F.reshape(x, (x.shape[0], -1))))

    model = Net()
    history = train_epoch(
        dz, model, dz.optimizers.SGD(0.1).setup(model), make_mnist_loader(dz, (1, 28, 28))
    )
    return *history, model.conv.W.data


def run_truncated_backpropagation(dz, cell="LSTM"):
    F, L = dz.functions, dz.layers
    loader = dz.SeqDataLoader(dz.datasets.SinCurve(train=True), batch_size=30)
    model = dz.models.Sequential(getattr(L, cell)(8), L.Linear(1))
    optimizer, history = dz.optimizers.Adam().setup(model), []
    for _ in range(2):
        model.l0.reset_state()
        loss = 0
        for count, (x, t) in enumerate(loader, 1):
            loss += F.mean_squared_error(model(x), t)
            if count % 10 == 0:
                model.cleargrads()
                loss.backward()
                loss.unchain_backward()
                optimizer.update()
        history.append(float(loss.data))
    model.l0.reset_state()
    with dz.no_grad():
        return history + [model(np.array(x).reshape(1, 1)).data for x in np.linspace(0, 1, 5)]


def run_simple_rnn(dz):
    return run_truncated_backpropagation(dz, "RNN")


@pytest.mark.parametrize(
    "program",
    [
        *(run_user_functions, run_taylor_series, run_newtons_method, run_higher_derivatives),
        *(run_double_backpropagation, run_linear_regression, run_manual_sgd, run_custom_optimizer),
        *(
            run_spiral,
            run_mnist,
            run_convolutional_network,
            run_truncated_backpropagation,
            run_simple_rnn,
        ),
    ],
)
def test_results_match_dezero(program, monkeypatch):
    monkeypatch.setattr(np, "int", int, raising=False)  # for DeZero's get_spiral
    runs = []
    for package in fg, import_dezero():
        np.random.seed(0)
        runs.append(program(package))
    for actual, expected in zip(*runs, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)


def test_results_match_analytic_values():
    assert run_newtons_method(fg)[-1] == pytest.approx(1)
    assert run_double_backpropagation(fg) == [100]
    assert run_taylor_series(fg) == pytest.approx([math.sqrt(0.5)] * 2, abs=1e-5)


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_plot_dot_graph_of_gradient(tmp_path):
    x = fg.Variable(np.array(1.0), name="x")
    fg.functions.tanh(x).backward(create_graph=True)
    x.grad.name = "gx"
    fg.utils.plot_dot_graph(x.grad, verbose=False, to_file=str(tmp_path / "tanh.svg"))
    assert all(f">{name}<" in (tmp_path / "tanh.svg").read_text() for name in ("x", "gx", "Tanh"))
