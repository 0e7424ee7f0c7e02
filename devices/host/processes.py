"""What Linux says about a process and all that it has started. Any of them may end while it is asked about."""

import os
import re
import signal
from collections.abc import Iterator
from contextlib import suppress

_SIZE = re.compile(rb"(\w+):\s+(\d+) kB")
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
    private_kb = 0
    shared_kb = 0
    for member in family(pid):
        sizes_kb = dict(_SIZE.findall(_read(f"{member}/status")))
        if b"RssAnon" in sizes_kb:
            private_kb += int(sizes_kb[b"RssAnon"]) + int(sizes_kb[b"VmSwap"])
            shared_kb = max(shared_kb, int(sizes_kb[b"RssShmem"]))
    return 1024 * (private_kb + shared_kb)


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
