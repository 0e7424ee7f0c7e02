"""The environments in which Ray's driver starts. Ray reads several of these variables when it is imported."""

import json
import os
import secrets
import site
from importlib.metadata import version
from pathlib import Path

from packaging.version import Version

from tunefleet.cluster.addresses import find_token, is_jobs_url
from tunefleet.devices.host.environment import lock_folder
from tunefleet.storage.cache_folder import cache_folder

_OFFLINE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this makes loopback the address of a new node.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # Otherwise `uv run` has each actor install its packages anew.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",  # A head reports once even when told not to.
}
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}
_JOB_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"
_AMD_MASK = "ROCR_VISIBLE_DEVICES"
"""Slurm sets this, and a Ray that sees an AMD GPU refuses to start with it."""


def confinement(home: Path) -> dict[str, str]:
    """Return the variables with which Ray listens on loopback only, contacts nobody and has `home` as its home."""
    # Ray asks the cloud metadata addresses where it is running, unless this file exists.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return _OFFLINE | {
        "HOME": str(home),
        "TUNE_USER_HOME": os.environ.get("HOME", ""),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_AUTH_MODE": "token",
        "RAY_worker_niceness": "0",  # Otherwise any other process outweighs a kernel that is being timed.
    }


def restore_users_variables() -> None:
    """Give an actor back what a Ray that we start must not see, and what compilers and drivers need."""
    if home := os.environ.get("TUNE_USER_HOME"):
        os.environ["HOME"] = home
    if f"TUNE_USER_{_AMD_MASK}" in os.environ:
        os.environ[_AMD_MASK] = os.environ[f"TUNE_USER_{_AMD_MASK}"]


def private_environment(home: Path, temporary: Path) -> dict[str, str]:
    """Return the environment of a confined Ray with a token of its own, whatever the user has set for Ray."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    if _AMD_MASK in inherited:
        inherited[f"TUNE_USER_{_AMD_MASK}"] = inherited.pop(_AMD_MASK)
    own = {
        "TMPDIR": str(temporary),
        "TUNE_CACHE_DIR": str(cache_folder().parent),
        "TUNE_LOCK_DIR": str(lock_folder().absolute()),
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    return inherited | _ONE_THREAD | confinement(home) | own


def joining_environment() -> dict[str, str]:
    """Return the environment of a driver that joins a cluster. It takes its own address from its node."""
    environment = os.environ | _ONE_THREAD | _OFFLINE
    environment.pop(_AMD_MASK, None)
    if Version(version("ray")) < Version("2.61"):  # These offer a refused token again each second, for this long.
        environment.setdefault("RAY_gcs_server_port_wait_time_s", "1")
    auth_mode = "token" if find_token() else "disabled"
    environment.setdefault("RAY_AUTH_MODE", auth_mode)
    # A submitted job's files are for its head alone, and each actor would wait for them.
    if job_config := environment.get(_JOB_CONFIG):
        environment[_JOB_CONFIG] = json.dumps(json.loads(job_config) | {"runtime_env": {}})
    if is_jobs_url(environment.get("RAY_ADDRESS")):
        del environment["RAY_ADDRESS"]
    return environment
