"""Starts a private Ray, or joins a cluster. Only the helper process imports this."""

import os
import socket
import threading
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import ray
from ray.exceptions import AuthenticationError

from tunefleet.cluster.addresses import FORMS, refused_token
from tunefleet.cluster.ray.internals import skip_needless_processes
from tunefleet.cluster.ray.loopback import on_loopback_only
from tunefleet.cluster.ray.waits import read_waits
from tunefleet.core.errors import InputError

_ANSWER_S = 5


def start_private_ray(folder: Path) -> None:
    """Start a Ray that keeps its files in `folder`. This process must have been given `private_environment`."""
    os.environ["RAY_TMPDIR"] = str(folder)
    skip_needless_processes()
    with on_loopback_only():
        ray.init(
            address="local",
            include_dashboard=False,
            log_to_driver=False,
            resources={"TPU": 0},  # Otherwise Ray looks for TPUs, and asks a metadata address about any that it finds.
            num_cpus=min(2, len(os.sched_getaffinity(0))),
            num_gpus=0,
        )


def join_cluster(address: str, give_up: Callable[[InputError], None]) -> None:
    """Join the cluster at `address`, which is HOST:PORT or `auto`.

    Where this machine is not a node, Ray goes on looking for one and cannot be interrupted. Another thread then calls
    `give_up`, which must end the process.
    """
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or "auto"
    is_over = threading.Event()
    watcher = threading.Thread(target=_watch_join, args=(address, is_over, give_up), daemon=True)
    try:
        if address != "auto":
            _require_head(address)
        watcher.start()
        ray.init(address=address, log_to_driver=False)
    except InputError:
        raise
    except Exception as error:
        raise _explain(address, error) from None
    finally:
        is_over.set()


def _watch_join(address: str, is_over: threading.Event, give_up: Callable[[InputError], None]) -> None:
    """Where no node of any cluster runs, wait only for one that is just starting."""
    limit_s = read_waits().join_s
    if is_over.wait(min(limit_s, _ANSWER_S)):
        return
    has_a_node = any(process.info["name"] == "raylet" for process in psutil.process_iter(["name"]))
    if has_a_node and is_over.wait(limit_s - _ANSWER_S):
        return
    give_up(_not_joined(address))


def _not_joined(address: str) -> InputError:
    if address == "auto":
        return InputError(f"--address auto: no running cluster has let this machine in as one of its nodes. {FORMS}")
    host = urlsplit(f"//{address}").hostname
    return InputError(
        f"--address {address}: the cluster has not let this machine in, most likely since it is not one of that "
        f"cluster's nodes. From outside, give its Jobs URL, such as http://{host}:8265."
    )


def _require_head(address: str) -> None:
    """Left to itself, Ray retries for minutes where nothing answers."""
    parts = urlsplit(f"//{address}")
    try:
        with socket.create_connection((parts.hostname, parts.port or 0), _ANSWER_S) as connection:
            if os.environ.get("RAY_USE_TLS"):
                return
            # gRPC greets a client at once. A web server waits for a request.
            greeting = connection.recv(9)
    except TimeoutError:
        greeting = b""
    except OSError as error:
        raise InputError(f"--address {address}: nothing answers there ({error.strerror}). {FORMS}") from None
    if not greeting.startswith(b"\0"):
        raise InputError(f"--address {address}: no Ray head answers there. {FORMS}")


def _explain(address: str, error: Exception) -> InputError:
    text = str(error).strip()
    # Before 2.61, Ray names a refused token only in the cause of its error.
    if isinstance(error, AuthenticationError) or "authentic" in f"{text} {error.__cause__}".lower():
        return refused_token(address)
    if "Version mismatch" in text:
        hint = "Install the same versions here, or submit through the Jobs URL."
        return InputError(f"the cluster at {address} cannot be joined. {text}\n{hint}")
    first_line = text.partition("\n")[0]
    return InputError(f"--address {address}: {first_line} {FORMS}")
