"""Train an LSTM to predict the next value of a noisy sine wave, with truncated BPTT."""

import argparse
import itertools

import matplotlib.pyplot as plt
import numpy as np

import fastgrad as fg
import fastgrad.functions as F
import fastgrad.layers as L


class Forecaster(fg.Model):
    def __init__(self, hidden_size):
        self.lstm = L.LSTM(hidden_size)
        self.out = L.Linear(1)

    def forward(self, xs):
        return self.out(self.lstm.unroll(xs))


def iterate_windows(loader, length):
    """Yield the loader's batches, stacked into arrays of `length` steps."""
    batches = iter(loader)
    while window := list(itertools.islice(batches, length)):
        yield np.array(window, np.float32).swapaxes(0, 1)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=50)
    parser.add_argument("--hidden", type=int, default=64)
    parser.add_argument("--truncate", type=int, default=20, help="steps between two updates")
    parser.add_argument("--plot", default="sine_lstm.png")
    options = parser.parse_args(argv)

    np.random.seed(0)
    loader = fg.SeqDataLoader(fg.datasets.SinCurve(), batch_size=9)
    model = Forecaster(options.hidden)
    optimizer = fg.optimizers.Adam(0.003).setup(model)
    for epoch in range(1, options.epochs + 1):
        model.lstm.reset_state()
        for xs, targets in iterate_windows(loader, options.truncate):
            loss = F.mean(F.square(model(xs) - targets))
            model.cleargrads()
            loss.backward()
            loss.unchain_backward()  # keeps the hidden state, and truncates its graph
            optimizer.update()
        if epoch % 10 == 0:
            print(f"epoch {epoch}: loss {loss:.5f}")

    cosine = fg.datasets.SinCurve(train=False)
    model.lstm.reset_state()
    with fg.no_grad():
        forecast = model(cosine.data[:, None].astype(np.float32)).data[:, 0]
    error = np.mean((forecast - cosine.label) ** 2)
    print(f"mean squared error on a cosine: {error:.5f}")

    figure, axes = plt.subplots(layout="constrained")
    axes.plot(cosine.label, label="cosine")
    axes.plot(forecast, "--", label="forecast, one step ahead")
    axes.set(xlabel="step", ylabel="value")
    axes.legend()
    figure.savefig(options.plot)
    plt.close(figure)
    return error


if __name__ == "__main__":
    main()
