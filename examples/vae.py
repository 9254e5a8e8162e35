"""Train a variational autoencoder on MNIST, and plot a decoded grid of its latent space."""

import argparse

import numpy as np
from matplotlib.image import imsave

import fastgrad as fg
import fastgrad.functions as F


class VAE(fg.Model):
    def __init__(self):
        self.encoder = fg.models.MLP([256, 128, 4], activation=F.relu)
        self.decoder = fg.models.MLP([128, 256, 784], activation=F.relu)

    def forward(self, x):
        """Return the negative evidence lower bound, in nats per image."""
        encoded = self.encoder(x)
        mean, log_variance = encoded[:, :2], encoded[:, 2:]
        noise = np.random.randn(*mean.shape).astype(np.float32)
        logits = self.decoder(mean + F.exp(log_variance / 2) * noise)
        kl_divergence = F.sum(mean**2 + F.exp(log_variance) - log_variance - 1) / (2 * len(x))
        return F.sigmoid_cross_entropy(logits, x) + kl_divergence


def plot_latent_grid(model, path, grid_size=15):
    latents = np.stack(np.meshgrid(*[np.linspace(-2, 2, grid_size, dtype=np.float32)] * 2), axis=-1)
    with fg.no_grad():
        digits = F.sigmoid(model.decoder(latents)).data.reshape(grid_size, grid_size, 28, 28)
    imsave(path, digits.swapaxes(1, 2).reshape(grid_size * 28, -1), cmap="gray")


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", help="a directory with MNIST; by default it is downloaded")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--picture", default="vae.png")
    options = parser.parse_args(argv)

    np.random.seed(0)
    loader = fg.DataLoader(fg.datasets.MNIST(root=options.root), batch_size=100)
    model = VAE()
    optimizer = fg.optimizers.Adam(0.002).setup(model)
    history = []
    for epoch in range(1, options.epochs + 1):
        total = 0
        for x, _ in loader:
            loss = model(x)
            model.cleargrads()
            loss.backward()
            optimizer.update()
            total += loss.item()
        history.append(total / len(loader))
        print(f"epoch {epoch}: loss {history[-1]:.1f}")
    plot_latent_grid(model, options.picture)
    return history


if __name__ == "__main__":
    main()
