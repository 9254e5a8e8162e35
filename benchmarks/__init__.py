"""Benchmarks against NumPy, PyTorch, JAX and DeZero. Run ``python -m benchmarks --help``."""
