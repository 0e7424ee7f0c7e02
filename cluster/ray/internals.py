"""Every use of Ray's private interface, and why no public option will do.

A job needs none of them. The tests in `tests/cluster/ray/` fail when one stops working.
"""

import contextlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

_NEEDLESS_PROCESSES = ("start_api_server", "start_monitor", "start_log_monitor")


def skip_needless_processes() -> None:
    """Start nodes without the dashboard, autoscaler and log forwarder, and with Ray's smallest agent.

    Each of the four saves half a second of CPU time or more, and `ray.init` has no switch for them. A Ray in which
    these names have changed only starts more slowly.
    """
    for method in _NEEDLESS_PROCESSES:
        _replace("ray._private.node:Node", method, _do_nothing)
    # Ray takes its smallest agent when it finds that the dashboard's libraries are missing.
    _replace("ray._private.utils", "get_dashboard_dependency_error", ImportError)


def _replace(owner_name: str, attribute: str, replacement: object) -> None:
    with contextlib.suppress(ImportError, AttributeError):
        setattr(pkgutil.resolve_name(owner_name), attribute, replacement)


def _do_nothing(*_: object, **__: object) -> None:
    pass


@dataclass(frozen=True)
class LoopbackNode:
    head_address: str
    jobs_address: str | None
    stop: Callable[[], None]


def start_loopback_node(is_head: bool, **options: object) -> LoopbackNode:
    """Start a node of `deploy/local_cluster.py`.

    `ray start` refuses to join a cluster that is confined to loopback, so this uses what that command uses.
    """
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    make_parameters: Any = RayParams
    node = Node(make_parameters(node_ip_address="127.0.0.1", **options), head=is_head)
    return LoopbackNode(node.gcs_address, node.webui_url, partial(node.kill_all_processes, check_alive=False))
