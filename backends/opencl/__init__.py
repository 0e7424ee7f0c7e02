"""The OpenCL back end. Internal."""
