"""Finding devices, and building, checking and timing kernels on them. Internal."""
