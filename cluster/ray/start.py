"""Starts a private Ray, or joins a cluster. Only the helper process imports this."""

import os
import socket
import time
from pathlib import Path
from urllib.parse import urlsplit

import ray
from ray.exceptions import AuthenticationError

from tunefleet.cluster.addresses import FORMS, refused_token
from tunefleet.core.errors import InputError

_ANSWER_S = 5


def start_private_ray(folder: Path) -> None:
    from ray._private import utils
    from ray._private.node import Node

    # A private Ray needs no dashboard, autoscaler or log forwarding, and only the smallest of agents. Each takes a
    # second of CPU time to start, and `ray.init` has no switch for them. This is why Ray's version is pinned.
    for needless in ("start_api_server", "start_monitor", "start_log_monitor"):
        setattr(Node, needless, lambda *_, **__: None)
    utils.get_dashboard_dependency_error = ImportError
    ray.init(
        address="local",
        include_dashboard=False,
        log_to_driver=False,
        resources={"TPU": 0},
        num_cpus=min(2, len(os.sched_getaffinity(0))),
        num_gpus=0,
        _temp_dir=str(folder),
    )


def join_cluster(address: str) -> None:
    try:
        address = _checked(address)
        ray.init(address=address, log_to_driver=False)
    except InputError:
        raise
    except Exception as error:
        if isinstance(error, AuthenticationError) or "uthentic" in str(error):
            raise refused_token(address) from None
        if "Version mismatch" in str(error):
            hint = "Install the same versions here, or submit through the Jobs URL."
            raise InputError(f"the cluster at {address} cannot be joined. {str(error).strip()}\n{hint}") from None
        raise InputError(f"--address {address}: {str(error).strip().splitlines()[0]} {FORMS}") from None


def _checked(address: str) -> str:
    """Left to itself, Ray retries for minutes where nothing answers, or where this machine is not a node."""
    from ray._private import services
    from ray._raylet import GcsClient  # type: ignore[attr-defined]

    if address == "auto":
        address = services.get_ray_address_from_environment("auto", None)
    parts = urlsplit(f"//{address}")
    try:
        with socket.create_connection((parts.hostname, parts.port or 0), _ANSWER_S) as connection:
            # gRPC greets a client at once. A web server waits for a request.
            greeting = connection.recv(9) if not os.environ.get("RAY_USE_TLS") else b"\0"
    except TimeoutError:
        greeting = b""
    except OSError as error:
        raise InputError(f"--address {address}: nothing answers there ({error.strerror}). {FORMS}") from None
    if not greeting.startswith(b"\0"):
        raise InputError(f"--address {address}: no Ray head answers there. {FORMS}")
    client = GcsClient(address=address)
    for _ in range(_ANSWER_S):  # A node that has just been started may not have registered yet.
        nodes = {each.hex() for each in client.get_all_node_info(timeout=_ANSWER_S)}
        if nodes & services.find_node_ids():  # type: ignore[no-untyped-call]
            return address
        time.sleep(1)
    raise InputError(
        f"--address {address}: this machine is not one of that cluster's nodes. "
        f"From outside, give its Jobs URL, such as http://{parts.hostname}:8265."
    )
