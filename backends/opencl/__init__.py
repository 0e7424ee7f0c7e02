"""The OpenCL back end. Internal."""

import os

# PyOpenCL reads this as it is imported. Its own caches lie in the home folder, and hide the log of a failed build.
os.environ["PYOPENCL_NO_CACHE"] = "1"
