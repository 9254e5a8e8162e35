"""Train a convolutional generative adversarial network on MNIST, and plot its samples."""

import argparse
import itertools

import numpy as np
from matplotlib.image import imsave

import fastgrad as fg
import fastgrad.functions as F
import fastgrad.layers as L

BATCH_SIZE = 64


def build_models():
    generator = fg.models.Sequential(
        *(L.Deconv2d(64, 7), L.BatchNorm(), F.relu),
        *(L.Deconv2d(32, 4, stride=2, pad=1), L.BatchNorm(), F.relu),
        *(L.Deconv2d(1, 4, stride=2, pad=1), F.tanh),
    )
    discriminator = fg.models.Sequential(
        *(L.Conv2d(32, 4, stride=2, pad=1), F.leaky_relu),
        *(L.Conv2d(64, 4, stride=2, pad=1), L.BatchNorm(), F.leaky_relu),
        *(L.Flatten(), L.Linear(1)),
    )
    return generator, discriminator


def sample_latent():
    return np.random.randn(BATCH_SIZE, 32, 1, 1).astype(np.float32)


def minimize_loss(optimizer, loss):
    optimizer.cleargrads()
    loss.backward()
    optimizer.update()


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", help="a directory with MNIST; by default it is downloaded")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--picture", default="dcgan.png")
    options = parser.parse_args(argv)

    np.random.seed(0)
    scale = fg.transforms.Compose([fg.transforms.ToFloat(), fg.transforms.Normalize(127.5, 127.5)])
    digits = fg.datasets.MNIST(transform=scale, root=options.root)
    loader = fg.DataLoader(digits, BATCH_SIZE, drop_last=True)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    generator, discriminator = build_models()
    generator_optimizer = fg.optimizers.Adam(0.001, beta1=0.5).setup(generator)
    discriminator_optimizer = fg.optimizers.Adam(0.0005, beta1=0.5).setup(discriminator)

    def compute_loss(images, is_real):
        return F.sigmoid_cross_entropy(discriminator(images), is_real)

    for step, (real, _) in enumerate(itertools.islice(batches, options.steps)):
        fake = generator(sample_latent())
        discriminator_loss = compute_loss(real, 1) + compute_loss(fake.detach(), 0)
        minimize_loss(discriminator_optimizer, discriminator_loss)
        generator_loss = compute_loss(fake, 1)
        minimize_loss(generator_optimizer, generator_loss)
        if step % 100 == 0:
            print(f"step {step}: D loss {discriminator_loss:.2f}, G loss {generator_loss:.2f}")

    with fg.no_grad(), fg.test_mode():
        samples = generator(sample_latent()).data
    grid = samples.reshape(8, 8, 28, 28).swapaxes(1, 2).reshape(8 * 28, -1)
    imsave(options.picture, grid, cmap="gray")
    return samples


if __name__ == "__main__":
    main()
