"""One module for each framework: a common set of ops, and its fastest form of a step.

`build_gradient_step` and `build_training_step` return a function that runs one step and returns the
loss, and a function that returns the latest gradients or parameters as arrays.
"""

# Each framework's module, the package that it needs, and the options for its steps.
FRAMEWORKS = {
    "fastgrad": ("with_fastgrad", "fastgrad", {}),
    "numpy": ("with_numpy", "numpy", {}),
    "torch": ("with_torch", "torch", {}),
    "torch.compile": ("with_torch", "torch", {"compiled": True}),
    "jax": ("with_jax", "jax", {}),
    "dezero": ("with_dezero", "dezero", {}),
}
