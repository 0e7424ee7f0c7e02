"""What the measuring side reads from the environment, and the environment that its children get."""

import os
from collections.abc import Sequence
from pathlib import Path

from tunefleet.core.errors import InputError

# These would move a kernel's threads off the worker's cores.
_DROPPED = ("GOMP_CPU_AFFINITY", "OMP_PLACES")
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


def memory_limit_bytes() -> int:
    """Return the limit of each child process, or 0 if that is to follow the free memory."""
    return _whole_number("TUNE_MEMORY_MB", 0) << 20


def memory_kept_by_ray(total_bytes: int) -> int:
    """In a Ray worker, return how much memory must stay free. With less, Ray kills workers, whoever took it."""
    if "RAY_RAYLET_PID" not in os.environ or os.environ.get("RAY_memory_monitor_refresh_ms") == "0":  # noqa: SIM112
        return 0
    threshold = float(os.environ.get("RAY_memory_usage_threshold", "0.95"))  # noqa: SIM112
    return round((1 - threshold) * total_bytes)


def logical_gpus() -> int:
    """Return how many GPUs each CPU driver should pose as, to try a GPU set-up on a machine that has none."""
    return _whole_number("TUNE_LOGICAL_GPUS", 0)


def visible_gpus(vendor: str) -> list[str] | None:
    """Return the ids of this vendor's GPUs that Ray or the user has left visible, or None if all are."""
    for word, variable in _GPU_MASKS.items():
        if word in vendor.lower() and variable in os.environ:
            return [gpu_id.strip() for gpu_id in os.environ[variable].split(",")]
    return None


def lock_folder() -> Path:
    """Return the folder of the host-wide locks. It ignores TMPDIR, since all users and jobs must agree on it."""
    return Path(os.environ.get("TUNE_LOCK_DIR") or "/tmp/tunefleet-locks")


def powercap_folder() -> Path:
    """Return the folder of the processor's energy counters."""
    return Path(os.environ.get("TUNE_POWERCAP_DIR") or "/sys/class/powercap")


def child_environment(cache: Path, scratch: Path, threads: int, cpus: Sequence[int] = ()) -> dict[str, str]:
    """With `cpus`, each of OpenMP's threads is bound to one of them."""
    environment = {name: value for name, value in os.environ.items() if name not in _DROPPED + _SECRETS}
    environment.setdefault("CUDA_CACHE_PATH", str(cache / "nvidia"))  # NVIDIA's driver keeps all its builds there.
    environment["TMPDIR"] = str(scratch)
    environment["LC_MESSAGES"] = "C"  # Compilers' logs are searched for English words.
    environment["OMP_NUM_THREADS"] = str(threads)
    if cpus:
        environment["OMP_PLACES"] = ",".join(f"{{{cpu}}}" for cpu in cpus)
        environment["OMP_PROC_BIND"] = "close"
    return environment
