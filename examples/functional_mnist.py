"""Train a 784-200-50-10 network on MNIST, with its parameters in a plain list."""

import argparse

import numpy as np

import fastgrad as fg
import fastgrad.functions as F
import fastgrad.layers as L


def compute_logits(params, x):
    cursor = fg.ParamCursor(params)
    first, second, third = (L.Linear.bind(cursor) for _ in range(3))
    return third(F.relu(second(F.relu(first(x)))))


def compute_loss(params, x, targets):
    return F.softmax_cross_entropy(compute_logits(params, x), targets)


def collate(samples):
    images, labels = zip(*samples, strict=True)
    return np.stack(images), np.eye(10, dtype=np.float32)[list(labels)]


def compute_accuracy(params, dataset):
    batches = fg.DataLoader(dataset, 10_000, shuffle=False, collate=collate)
    correct_count = sum(
        np.sum(compute_logits(params, x).data.argmax(1) == t.argmax(1)) for x, t in batches
    )
    return correct_count / len(dataset)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a directory with MNIST; by default it is downloaded")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(argv)

    np.random.seed(args.seed)
    train, test = (fg.datasets.MNIST(train, root=args.data) for train in (True, False))
    batches = fg.DataLoader(train, args.batch_size, collate=collate)
    params = [
        *L.Linear.init_kaiming(784, 200),
        *L.Linear.init_kaiming(200, 50),
        *L.Linear.init_kaiming(50, 10),
    ]
    loss_and_grads, optimizer = fg.value_and_grad(compute_loss), fg.optimizers.SGD(0.1)
    for epoch in range(1, args.epochs + 1):
        total = 0.0
        for x, targets in batches:
            value, grads = loss_and_grads(params, x, targets)
            params = optimizer.apply(params, grads)
            total += value * len(x)
        print(f"epoch {epoch}: loss {total / len(train):.4f}")
    accuracy = compute_accuracy(params, test)
    print(f"test accuracy {accuracy:.2%}")
    return accuracy


if __name__ == "__main__":
    main()
