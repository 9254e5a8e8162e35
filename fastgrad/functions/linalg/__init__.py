"""Matrix products, factorizations, norms and Fourier transforms."""
