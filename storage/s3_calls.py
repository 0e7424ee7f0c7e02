"""Arrow's S3 calls cannot be interrupted, and a frozen server holds each for a minute. These can be left behind."""

import atexit
import contextlib
import ctypes
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from pyarrow import fs

_HURRIED_S = 4.0
_POLL_S = 0.1

_Answer = TypeVar("_Answer")
_under_way: set[Future[Any]] = set()


class Calls:
    def __init__(self) -> None:
        self._patience_s = math.inf

    def hurry(self) -> None:
        """From now on, give up on a call that has lasted a few seconds."""
        self._patience_s = _HURRIED_S

    def make(self, call: Callable[..., _Answer], *arguments: Any) -> _Answer:
        """Make a call in a thread of its own, so that this one hears signals."""
        answer: Future[_Answer] = Future()
        _under_way.add(answer)
        threading.Thread(target=_answer, args=(answer, call, arguments), name="s3-call", daemon=True).start()
        began = time.monotonic()
        try:
            while not wait([answer], _POLL_S).done:
                if time.monotonic() - began > self._patience_s:
                    raise TimeoutError("the server does not answer")
        except KeyboardInterrupt:
            self.hurry()
            raise
        return answer.result()


def _answer(answer: Future[_Answer], call: Callable[..., _Answer], arguments: tuple[Any, ...]) -> None:
    try:
        try:
            result = call(*arguments)
        finally:
            _under_way.discard(answer)
    except Exception as error:
        answer.set_exception(error)
    else:
        answer.set_result(result)


def _finalise() -> None:
    """Arrow's own clean-up waits for each call, in Python's exit and again in C's. So skip it if one is left.

    Python still ends in good order. Then glibc calls `_exit` with the exit code, before any C++ destructor.
    """
    if not _under_way:
        fs.ensure_s3_finalized()
        return
    libc = ctypes.CDLL(None)
    libc.fflush(None)
    with contextlib.suppress(AttributeError):  # Other C libraries lack it.
        libc.on_exit(libc._exit, None)


atexit.unregister(fs.ensure_s3_finalized)
atexit.register(_finalise)
