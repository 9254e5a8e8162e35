"""NumPy implementations of the kernels, for other dtypes, CuPy arrays and tests."""
