"""The keeper: a small process that starts a command, times it, and ends all that it has started.

Linux hands it every orphan among its descendants, so not even a daemon gets away. When its input closes, as it does
if the measuring child is killed, it ends them too. It imports nothing of tunefleet, so that it starts in milliseconds.
"""

import contextlib
import ctypes
import fcntl
import os
import pickle
import select
import signal
import sys
import time
from typing import Any

KEPT_BYTES = 4 << 20
"""Of each stream, this much of the start is kept, and as much of the end."""
CUT = b"\n[the middle of this output is cut]\n"
_PIPE_BYTES = 1 << 20
_POLL_S = 0.25
_SET_CHILD_SUBREAPER = 36
_REQUESTS = 0
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


class _Stream:
    """A pipe for a command to print to. It is large, so that reading it seldom takes the command's core."""

    def __init__(self) -> None:
        self.ours, self.theirs = os.pipe()
        os.set_blocking(self.ours, False)
        with contextlib.suppress(OSError):
            fcntl.fcntl(self.ours, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        self._kept = bytearray()
        self._is_cut = False

    def read(self) -> bool:
        """Return whether there was anything."""
        try:
            self._kept += os.read(self.ours, _PIPE_BYTES)
        except BlockingIOError:
            return False
        if len(self._kept) > 3 * KEPT_BYTES:
            self._cut()
        return True

    def _cut(self) -> None:
        del self._kept[KEPT_BYTES:-KEPT_BYTES]
        self._is_cut = True

    def finish(self) -> bytes:
        """No line is kept in part, since half a number is another number."""
        while self.read():
            pass
        os.close(self.ours)
        os.close(self.theirs)
        if len(self._kept) > 2 * KEPT_BYTES:
            self._cut()
        if not self._is_cut:
            return bytes(self._kept)
        start = self._kept[:KEPT_BYTES].rpartition(b"\n")[0]
        end = self._kept[KEPT_BYTES:].split(b"\n", 1)[-1]
        return bytes(start + CUT + end)


def _run(request: dict[str, Any], woken: int) -> dict[str, Any]:
    os.sched_setaffinity(0, request["cpus"])
    stdout = _Stream()
    stderr = _Stream()
    descriptors = [
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        (os.POSIX_SPAWN_DUP2, stdout.theirs, 1),
        (os.POSIX_SPAWN_DUP2, stdout.theirs if request["joins_streams"] else stderr.theirs, 2),
    ]
    words = request["words"]
    environment = request["environment"]
    reply: dict[str, Any] = {}
    try:
        os.chdir(request["folder"])
        program = _find(words[0], environment)
        began = time.perf_counter()
        pid = os.posix_spawn(
            program, words, environment, file_actions=descriptors, setsid=True, setsigdef=_IGNORED_BY_PYTHON
        )
    except (OSError, ValueError) as error:
        reply["refusal"] = getattr(error, "strerror", None) or str(error)
    else:
        reply["code"] = _wait(pid, [stdout, stderr], request["limit_s"], woken)
        reply["wall_ms"] = (time.perf_counter() - began) * 1e3
        _end_descendants()
    return reply | {"stdout": stdout.finish(), "stderr": stderr.finish()}


def _find(word: str, environment: dict[str, str]) -> str:
    """The search of PATH is no part of the program's time."""
    if "/" in word:
        return word
    for folder in environment.get("PATH", os.defpath).split(os.pathsep):
        path = os.path.join(folder, word)
        if os.access(path, os.X_OK) and os.path.isfile(path):
            return path
    raise FileNotFoundError("No such file on PATH")


def _wait(pid: int, streams: list[_Stream], limit_s: float, woken: int) -> int | None:
    """Return the exit code, or None if the time is up. Time in which the whole machine stood still does not count."""
    by_descriptor = {stream.ours: stream for stream in streams}
    left_s = limit_s
    while True:
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            return os.waitstatus_to_exitcode(status)
        if left_s <= 0:
            return None
        began = time.monotonic()
        ready, _, _ = select.select([_REQUESTS, woken, *by_descriptor], [], [], min(left_s, _POLL_S))
        for descriptor in ready:
            if descriptor == _REQUESTS:
                raise EOFError
            if descriptor == woken:
                os.read(woken, 4096)
            else:
                by_descriptor[descriptor].read()
        left_s -= min(time.monotonic() - began, 2 * _POLL_S)


def _end_descendants() -> None:
    """The children of those that die become ours, so this goes on until there are none."""
    with contextlib.suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            for child in _children():
                os.kill(child, signal.SIGKILL)
            time.sleep(0.001)


def _children() -> list[int]:
    """Not every kernel has a list of them."""
    own = os.getpid()
    with contextlib.suppress(FileNotFoundError), open(f"/proc/{own}/task/{own}/children", "rb") as listed:
        return list(map(int, listed.read().split()))
    children = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as status:
            if int(status.read().rpartition(b")")[2].split()[1]) == own:
                children.append(int(name))
    return children


def main() -> None:
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    woken, waking = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(waking, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    try:
        while True:
            pickle.dump(_run(pickle.load(sys.stdin.buffer), woken), sys.stdout.buffer)
            sys.stdout.buffer.flush()
    except (EOFError, BrokenPipeError):
        pass
    finally:
        _end_descendants()


if __name__ == "__main__":
    main()
