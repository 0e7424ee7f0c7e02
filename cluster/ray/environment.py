"""The environments in which Ray's driver starts."""

import json
import os
import secrets
import site
from pathlib import Path

from tunefleet.cluster.addresses import find_token, is_jobs_url
from tunefleet.devices.host.environment import lock_folder
from tunefleet.storage.cache_folder import cache_folder

_QUIET = {
    "OPENBLAS_NUM_THREADS": "1",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
}


def private_environment(home: Path, temporary: Path) -> dict[str, str]:
    """Return an environment in which Ray listens on loopback only, contacts nobody and leaves the home folder alone."""
    # Ray asks the cloud metadata addresses where it is running, unless this file exists.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    return (
        inherited
        | _QUIET
        | {
            "HOME": str(home),
            "TUNE_USER_HOME": os.environ.get("HOME", ""),
            "PYTHONUSERBASE": site.getuserbase(),
            "TMPDIR": str(temporary),
            "TUNE_CACHE_DIR": str(cache_folder().parent),
            "TUNE_LOCK_DIR": str(lock_folder().absolute()),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
        }
    )


def joining_environment() -> dict[str, str]:
    """Return the environment of a driver that joins a cluster. It takes its own address from its node."""
    defaults = {"RAY_AUTH_MODE": "token" if find_token() else "disabled"}
    environment = defaults | os.environ | _QUIET
    # A submitted job's files are for its head alone, and each actor would wait for them.
    if job_config := environment.get("RAY_JOB_CONFIG_JSON_ENV_VAR"):
        environment["RAY_JOB_CONFIG_JSON_ENV_VAR"] = json.dumps(json.loads(job_config) | {"runtime_env": {}})
    if is_jobs_url(environment.get("RAY_ADDRESS")):
        del environment["RAY_ADDRESS"]
    return environment
