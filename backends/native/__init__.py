"""The back end for kernels that a host compiler builds as a shared library. Internal."""
