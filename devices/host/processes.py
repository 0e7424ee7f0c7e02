"""What Linux says about a process and all that it has started. Any of them may end while it is asked about."""

import os
import re
import signal
from collections.abc import Iterator
from contextlib import suppress

_SIZE = re.compile(rb"(\w+):\s+(\d+) kB")
_SHARES = ((b"Pss_Anon", b"RssAnon"), (b"Pss_Shmem", b"RssShmem"), (b"SwapPss", b"VmSwap"))
"""The names of a process's share of each kind of memory, and of all that it has of that kind."""
_OWN_SIGNALS = (signal.SIGSEGV, signal.SIGILL, signal.SIGFPE, signal.SIGABRT, signal.SIGBUS, signal.SIGTRAP)


def threads_of(pid: int) -> list[int]:
    with suppress(OSError):
        return sorted(map(int, os.listdir(f"/proc/{pid}/task")))
    return []


def family(pid: int) -> Iterator[int]:
    """Yield a process and its descendants. This reads only their own entries, however many processes there are."""
    pending = [pid]
    while pending:
        parent = pending.pop()
        yield parent
        for thread in threads_of(parent):
            pending += map(int, _read(f"{parent}/task/{thread}/children").split())


def resident_bytes(pid: int) -> int:
    """Return the memory of a process's family that is no file's. What they share counts once."""
    members = list(family(pid))
    total_kb = 0
    for member in members:
        sizes_kb = _sizes_kb(f"{member}/status")
        if len(members) > 1:  # This file divides each page among its users, but takes long to read.
            sizes_kb |= _sizes_kb(f"{member}/smaps_rollup")
        for share, whole in _SHARES:
            total_kb += sizes_kb.get(share, sizes_kb.get(whole, 0))
    return 1024 * total_kb


def _sizes_kb(entry: str) -> dict[bytes, int]:
    return {name: int(size) for name, size in _SIZE.findall(_read(entry))}


def waited_ms(pid: int) -> float:
    """Return how long the threads of a process's family, but for its main one, have so far waited for a core."""
    waited_ns = 0
    for member in family(pid):
        for thread in threads_of(member):
            if thread != pid and (figures := _read(f"{member}/task/{thread}/schedstat").split()):
                waited_ns += int(figures[1])
    return waited_ns / 1e6


def is_own_crash(code: int) -> bool:
    """Whether a process with this exit code died of what it did itself, and not of a signal from outside."""
    return -code in _OWN_SIGNALS


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    try:
        return f"died of {signal.Signals(-code).name} ({signal.strsignal(-code)})"
    except ValueError:
        return f"died of signal {-code}"


def _read(entry: str) -> bytes:
    with suppress(OSError), open(f"/proc/{entry}", "rb") as file:
        return file.read()
    return b""
