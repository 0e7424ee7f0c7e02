"""What the measuring side reads from the environment, and the environment that its children get."""

import os
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from tunefleet.core.errors import InputError

# These would change a build or its placement behind the fingerprint's back.
_DROPPED = ("PYOPENCL_BUILD_OPTIONS", "POCL_EXTRA_BUILD_FLAGS", "POCL_AFFINITY", "GOMP_CPU_AFFINITY", "OMP_PLACES")
# What a kernel prints can reach the store.
_SECRETS = ("RAY_AUTH_TOKEN", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_GPU_MASKS = {
    "nvidia": "CUDA_VISIBLE_DEVICES",
    "advanced micro": "HIP_VISIBLE_DEVICES",
    "amd": "HIP_VISIBLE_DEVICES",
    "intel": "ZE_AFFINITY_MASK",
}


def _whole_number(variable: str, default: int) -> int:
    text = os.environ.get(variable, "").strip() or str(default)
    if not text.isdecimal():
        raise InputError(f"{variable} must be a whole number, not {text!r}")
    return int(text)


def cache_limit_bytes() -> int:
    return _whole_number("TUNE_CACHE_MB", 1024) << 20


def logical_gpus() -> int:
    """Return how many GPUs each OpenCL CPU driver should pose as, to try a GPU set-up on a machine that has none."""
    return _whole_number("TUNE_LOGICAL_GPUS", 0)


def visible_gpus(vendor: str) -> list[str] | None:
    """Return the ids of this vendor's GPUs that Ray or the user has left visible, or None if all are."""
    variable = next((name for word, name in _GPU_MASKS.items() if word in vendor.lower()), "")
    return [each.strip() for each in os.environ[variable].split(",")] if variable in os.environ else None


def lock_folder() -> Path:
    """Return the folder of the host-wide locks. It ignores TMPDIR, since all users and jobs must agree on it."""
    return Path(os.environ.get("TUNE_LOCK_DIR") or "/tmp/tunefleet-locks")


def c_compiler() -> list[str]:
    return shlex.split(os.environ.get("CC", "")) or [next(filter(shutil.which, ("cc", "gcc", "clang")), "cc")]


def c_emulator() -> list[str]:
    """Return the command that runs what a cross compiler builds, if there is one."""
    return shlex.split(os.environ.get("TUNE_C_EMULATOR", ""))


def child_environment(cache: Path, scratch: Path, threads: int, places: Sequence[int] = ()) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name not in _DROPPED + _SECRETS}
    caches = {"POCL_CACHE_DIR": str(cache / "pocl"), "CUDA_CACHE_PATH": str(cache / "cuda")}
    fixed = {
        "TMPDIR": str(scratch),
        "PYOPENCL_NO_CACHE": "1",
        "POCL_MAX_PTHREAD_COUNT": str(threads),
        "OCLGRIND_NUM_THREADS": str(threads),
        "OMP_NUM_THREADS": str(threads),
        "LC_MESSAGES": "C",
    }
    if places:
        fixed |= {"OMP_PLACES": ",".join(f"{{{cpu}}}" for cpu in places), "OMP_PROC_BIND": "close"}
    if "HIP_VISIBLE_DEVICES" in inherited:  # Ray sets this, and AMD's OpenCL reads another.
        fixed["GPU_DEVICE_ORDINAL"] = inherited["HIP_VISIBLE_DEVICES"]
    return caches | inherited | fixed
