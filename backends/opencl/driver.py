"""Sets OpenCL's drivers up, and turns their errors into a trial's."""

import contextlib
import os
import warnings
from collections.abc import Iterator

import pyopencl as cl

from tunefleet.core.results import Status
from tunefleet.devices.backend import Context, TrialError

# These would change a build or its placement behind the fingerprint's back.
_DROPPED = ("PYOPENCL_BUILD_OPTIONS", "POCL_EXTRA_BUILD_FLAGS", "POCL_AFFINITY")


def set_up_drivers(context: Context) -> None:
    """Drivers read their settings at the first call into OpenCL, so this must come before that."""
    for name in _DROPPED:
        os.environ.pop(name, None)
    os.environ.setdefault("POCL_CACHE_DIR", str(context.cache / "pocl"))
    os.environ["POCL_MAX_PTHREAD_COUNT"] = str(context.threads)
    os.environ["OCLGRIND_NUM_THREADS"] = str(context.threads)
    if "HIP_VISIBLE_DEVICES" in os.environ:  # Ray sets this, and AMD's OpenCL reads another.
        os.environ["GPU_DEVICE_ORDINAL"] = os.environ["HIP_VISIBLE_DEVICES"]
    warnings.simplefilter("ignore")


def patch_pyopencl() -> None:
    """Make our only two changes to PyOpenCL's internals. If their names change, kernels still build and run."""
    # It adds options to every build, such as a folder of its own headers, which the user's program would not have.
    getattr(cl, "_DEFAULT_INCLUDE_OPTIONS", []).clear()
    # It writes a Python launcher for each kernel, and each takes longer than the last. We call none of them.
    with contextlib.suppress(ImportError):
        from pyopencl import invoker

        invoker.generate_enqueue_and_set_args = lambda *_, **__: (None, None)


@contextlib.contextmanager
def refusals(doing: str) -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        raise TrialError(Status.LAUNCH_ERROR, f"{doing}: {error}") from None
