"""The back end for Python: NumPy, Numba, PyTorch, CuPy and Triton. Each is imported only if a kernel needs it."""
