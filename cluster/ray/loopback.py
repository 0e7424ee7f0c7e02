"""Makes sure that a Ray which we start cannot be reached from outside, whatever its version."""

import contextlib
import ipaddress
from collections.abc import Iterator

import psutil
import ray

from tunefleet.core.errors import TuneError


@contextlib.contextmanager
def on_loopback_only() -> Iterator[None]:
    """Start Ray inside this. It raises before a start on another address, or after one that listens on another.

    The caller must then end Ray's processes.
    """
    _require_loopback(ray.util.get_node_ip_address())  # type: ignore[no-untyped-call]
    yield
    for address in _listening_addresses():
        _require_loopback(address)


def is_loopback(text: str) -> bool:
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address) and address.ipv4_mapped:
        return address.ipv4_mapped.is_loopback
    return address.is_loopback


def _require_loopback(address: str) -> None:
    if not is_loopback(address):
        raise TuneError(
            f"Ray {ray.__version__} does not stay on loopback: it takes the address {address}. "
            "Install an earlier Ray, or run the job with --no-ray."
        )


def _listening_addresses() -> set[str]:
    """Return where this process and its descendants accept connections."""
    this = psutil.Process()
    connections = []
    for process in [this, *this.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:  # Only root may look at the files of one.
                connections += process.net_connections("tcp")
    return {connection.laddr.ip for connection in connections if connection.status == psutil.CONN_LISTEN}
