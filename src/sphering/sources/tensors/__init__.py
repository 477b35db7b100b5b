"""PyTorch, CuPy and JAX arrays: on the host by way of NumPy, and on a GPU by the array API."""
