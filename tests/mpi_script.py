"""What each rank runs in test_distributed.py: ``python mpi_script.py NAME ARGUMENT...``."""

import itertools
import sys

import numpy as np

import fastgrad as fg
import fastgrad.functions as F
from fastgrad import distributed
from fastgrad.datasets import ArrayDataset


class ConditionalModel(fg.Model):
    """Only batches with a sample of class 2 reach `rare`, and none reaches `unused`."""

    def __init__(self, in_size):
        self.body = fg.models.MLP([5, 3], in_size=in_size)
        self.rare, self.unused = fg.Parameter(np.zeros(3, np.float32)), fg.Parameter(1.0)

    def forward(self, x, t):
        y = self.body(x)
        return y + (t == 2)[:, None] * self.rare if 2 in t else y


def halve_large_gradients(params):
    for param in params:
        param.grad.data[abs(param.grad.data) > 0.1] /= 2


def build_run(seed, sample_count, batch_size, in_size):
    np.random.seed(seed)
    x, t = (
        np.sin(np.arange(sample_count * 4.0)).reshape(sample_count, 4),
        np.arange(sample_count) % 3,
    )
    loader, model = fg.DataLoader(ArrayDataset(x, t), batch_size), ConditionalModel(in_size)
    optimizer = fg.optimizers.MomentumSGD(0.1).setup(model)
    optimizer.add_hook(halve_large_gradients)
    return model, optimizer, loader


def generate_losses(model, optimizer, loader, epochs=3):
    for _ in range(epochs):
        for x, t in loader:
            loss = F.softmax_cross_entropy(model(x, t), t)
            model.cleargrads()
            loss.backward()
            optimizer.update()
            yield loss


def check_doubled_batch():
    for sample_count, in_size in [(16, 4), (16, None), (15, None), (13, 4), (1, None)]:
        single_process = build_run(0, sample_count, 2 * distributed.size(), in_size)
        expected = [loss.item() for loss in generate_losses(*single_process)]
        model, optimizer, loader = build_run(distributed.rank(), sample_count, 2, in_size)
        distributed.setup(model, optimizer, loader)
        losses = [
            distributed.mean(loss, loader.weight)
            for loss in generate_losses(model, optimizer, loader)
        ]
        np.testing.assert_allclose(losses, expected, rtol=1e-5)
        assert model.unused.grad is None
        for key, values in model.state_dict().items():
            np.testing.assert_allclose(
                values, single_process[0].state_dict()[key], atol=1e-6, strict=True
            )
            np.testing.assert_array_equal(distributed.mean(values), values)
    optimizer = fg.optimizers.SGD(1)
    optimizer.add_hook(distributed.AverageGradients(optimizer))
    assert optimizer.apply([np.zeros(1)], [np.full(1, 1.0 + distributed.rank())]) == [-1.5]
    print(f"matched on {fg.get_num_threads()} threads")


def check_accumulation():
    def train(model, optimizer, loader, accumulation_count):
        step = 0
        for _ in range(4):
            for x, t in loader:
                if step % accumulation_count == 0:
                    model.cleargrads()
                F.softmax_cross_entropy(model(x, t), t).backward()
                step += 1
                if step % accumulation_count == 0:
                    optimizer.update()
        return model.state_dict()

    rank_count = distributed.size()
    for remainder, accumulation_count in itertools.product(range(1, rank_count + 2), (2, 3)):
        sample_count = 2 * rank_count + remainder
        expected = train(*build_run(0, sample_count, 2 * rank_count, 4), accumulation_count)
        run = build_run(0, sample_count, 2, 4)
        distributed.setup(*run)
        for key, actual in train(*run, accumulation_count).items():
            np.testing.assert_allclose(actual, expected[key], atol=1e-6)
    print("accumulated")


def check_resume(directory):
    path, uninterrupted = (
        f"{directory}/{distributed.rank()}.npz",
        build_run(distributed.rank(), 15, 2, None),
    )
    distributed.setup(*uninterrupted)
    for step, _ in enumerate(generate_losses(*uninterrupted)):
        if step == 1:
            fg.save_checkpoint(path, *uninterrupted)
    resumed = build_run(7, 15, 2, None)
    distributed.setup(*resumed)
    fg.load_checkpoint(path, *resumed)
    list(generate_losses(*resumed))
    np.testing.assert_equal(resumed[0].state_dict(), uninterrupted[0].state_dict())
    print("resumed")


def fail_on_rank_one(failure):
    run = build_run(0, 16, 2, 4)
    distributed.setup(*run)
    if failure == "weights":
        run[0].rare.data += distributed.rank()
    for _ in generate_losses(*run):
        if distributed.rank() == 1 and failure == "raise":
            raise KeyError("only rank 1 fails")
        if distributed.rank() == 1 and failure == "exit":
            sys.exit(0)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
