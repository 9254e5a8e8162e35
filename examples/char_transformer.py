"""Train a small transformer to continue a text, one character at a time."""

import argparse

import numpy as np

import fastgrad as fg
import fastgrad.functions as F
import fastgrad.layers as L


class Block(fg.Layer):
    def __init__(self, width, heads):
        self.norm1, self.attention = L.LayerNorm(width), L.MultiHeadAttention(width, heads)
        self.norm2 = L.LayerNorm(width)
        self.up, self.down = L.Linear(4 * width, in_size=width), L.Linear(width, in_size=4 * width)

    def forward(self, x):
        x = x + self.attention(self.norm1(x), causal=True)
        return x + self.down(F.gelu(self.up(self.norm2(x)), approximate="tanh"))


class Transformer(fg.Model):
    """GPT-2's architecture: from ids (batch, tokens) to logits (batch, tokens, vocabulary)."""

    def __init__(self, vocabulary_size, context=64, width=128, heads=4, depth=2):
        self.context = context
        self.tokens, self.positions = L.EmbedID(vocabulary_size, width), L.EmbedID(context, width)
        self.tokens.W.data *= 0.02
        self.positions.W.data *= 0.02
        self.blocks = [Block(width, heads) for _ in range(depth)]
        self.norm = L.LayerNorm(width)

    def forward(self, ids):
        x = self.tokens(ids) + self.positions.W[: ids.shape[-1]]
        for block in self.blocks:
            x = block(x)
        return F.linear(self.norm(x), self.tokens.W.T)  # the output weights are tied

    def generate(self, ids, token_count, temperature=0.8):
        """Continue a list of ids by `token_count` tokens. A temperature of 0 is greedy decoding."""
        ids = list(ids)
        with fg.no_grad():
            for _ in range(token_count):
                logits = self(np.array([ids[-self.context :]])).data[0, -1]
                ids.append(
                    int(np.argmax(logits + temperature * np.random.gumbel(size=len(logits))))
                )
        return ids


def train(model, ids, steps, batch_size, length, lr):
    """Train on random windows of `length` ids, and return each step's loss."""
    if len(ids) <= length:
        raise SystemExit(f"The text must be longer than {length} tokens.")
    schedule = fg.optimizers.cosine(lr, steps, warmup=steps // 10)
    optimizer = fg.optimizers.AdamW(schedule, decay_if=lambda param: param.ndim > 1).setup(model)
    optimizer.add_hook(fg.optimizers.ClipGrad(1.0))
    losses = []
    for step in range(1, steps + 1):
        starts = np.random.randint(len(ids) - length, size=(batch_size, 1))
        batch = ids[starts + np.arange(length + 1)]
        loss = F.softmax_cross_entropy(model(batch[:, :-1]), batch[:, 1:])
        model.cleargrads()
        loss.backward()
        optimizer.update()
        losses.append(loss.item())
        if step % max(steps // 10, 1) == 0:
            print(f"step {step}: loss {loss:.3f}")
    return losses


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "text", nargs="?", help="a UTF-8 file; by default Shakespeare is downloaded"
    )
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--context", type=int, default=64)
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--heads", type=int, default=4)
    parser.add_argument("--depth", type=int, default=2)
    parser.add_argument("--lr", type=float, default=3e-3)
    parser.add_argument("--sample", type=int, default=300, help="characters to generate at the end")
    options = parser.parse_args(argv)

    np.random.seed(0)
    text = fg.datasets.Shakespear(root=options.text)
    vocabulary = text.id_to_char
    model = Transformer(
        len(vocabulary), options.context, options.width, options.heads, options.depth
    )
    losses = train(model, text.data, options.steps, options.batch_size, options.context, options.lr)
    print("".join(vocabulary[i] for i in model.generate(text.data[:8], options.sample)))
    return losses


if __name__ == "__main__":
    main()
