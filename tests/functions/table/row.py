from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


def sample_nonzero(rng, shape):
    """Return values of both signs, away from the nondifferentiable point at 0."""
    return rng.uniform(0.2, 2, shape) * rng.choice([-1, 1], shape)


def sample_positive(rng, shape):
    return rng.uniform(0.3, 2, shape)


@dataclass
class OpInfo:
    """One row of the op table: a function of Variables, and an independent float64 `reference`.

    Both are called with arrays of `shapes`, followed by `args`. `domain` samples the arrays: one
    function for all, or one for each. `resizes` marks an op that keeps an axis's name but changes
    its length. `skips` lists the generic tests that do not apply to the row: "names",
    "half_precision", "integers", "complex", "empty" or "0-d".
    """

    function: Callable
    reference: Callable
    shapes: tuple = ((3, 37),)
    args: tuple = ()
    domain: Callable | tuple = sample_nonzero
    differentiable: bool = True
    label: str = ""
    resizes: bool = False
    skips: tuple = ()

    def __call__(self, *inputs):
        return self.function(*inputs, *self.args)

    def __str__(self):
        shapes = ",".join("x".join(map(str, shape)) for shape in self.shapes)
        args = [repr(x) for x in self.args if not isinstance(x, np.ndarray)]
        return "-".join([self.label or self.function.__name__, shapes, *args]).replace(" ", "")

    def sample_inputs(self, seed=0):
        """Return float64 inputs that are exactly representable in float32."""
        rng = np.random.default_rng(seed)
        domains = (
            self.domain if isinstance(self.domain, tuple) else [self.domain] * len(self.shapes)
        )
        return [
            np.asarray(domain(rng, shape), np.float32).astype(np.float64)
            for domain, shape in zip(domains, self.shapes, strict=True)
        ]

    def compute_expected(self, *arrays):
        return self.reference(*arrays, *self.args)
