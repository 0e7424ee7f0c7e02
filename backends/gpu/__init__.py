"""The back end for CUDA and HIP. Each vendor has a file with its table of names, and all else is shared. Internal."""
