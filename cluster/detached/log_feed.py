"""Messages as lines of text. A process that Ray runs on a head can reach its submitter only through its log."""

import base64
import os
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import pyarrow as pa

from tunefleet.storage.jobs import JobRecord, job_record, job_table

_MARK = "@tunefleet"
_COUNT_MARK = "@tunefleet-count"
"""A short line after each message, so that a reader learns from the log's last line whether anything is new."""
_LINES_PER_MESSAGE = 3
_JOB_ROW_BYTES_PER_S = 2000
"""The log stays on the head's disk, so heartbeats may let it grow only this fast."""


class Message(NamedTuple):
    """`number` counts from 1. `kind` is, for one, a table's name."""

    number: int
    kind: str
    content: bytes


@dataclass
class Log:
    """What the whole lines of a log, or of its end, hold."""

    messages: list[Message] = field(default_factory=list)
    count: int = 0
    """How many messages have been written so far."""
    printed: list[str] = field(default_factory=list)
    """The lines that are not the feed's."""


def encode(rows: Any) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as stream:
        stream.write_table(rows)
    return bytes(sink.getvalue())


def decode(data: bytes) -> Any:
    rows = pa.ipc.open_stream(data).read_all()
    rows.validate(full=True)
    return rows


def decode_job(data: bytes) -> JobRecord:
    (row,) = decode(data).to_pylist()
    return job_record(row)


class Feed:
    """Writes messages to a log."""

    def __init__(self, descriptor: int) -> None:
        self._file = os.fdopen(descriptor, "wb")
        self._count = 0
        self._job_row_due = 0.0

    def say(self, kind: str, content: bytes = b"") -> int:
        """Return how many bytes it took."""
        self._count += 1
        packed = base64.b64encode(zlib.compress(content)).decode()
        lines = f"\n{_MARK} {self._count} {kind} {packed}\n{_COUNT_MARK} {self._count}\n"
        self._file.write(lines.encode())
        self._file.flush()
        return len(lines)

    def rows(self, table: str, rows: Any) -> None:
        if rows.num_rows:
            self.say(table, encode(rows))

    def job(self, record: JobRecord) -> None:
        """Send a job's row without the content of its files. One that comes too soon is left out, unless it ends."""
        if record.has_ended or time.monotonic() > self._job_row_due:
            names = [file | {"content": None} for file in record.files]
            size = self.say("jobs", encode(job_table(replace(record, files=names))))
            self._job_row_due = time.monotonic() + size / _JOB_ROW_BYTES_PER_S


def read_feed(text: str) -> Log:
    log = Log()
    for line in text.split("\n")[:-1]:
        mark, _, rest = line.partition(" ")
        if mark == _COUNT_MARK and rest.isdecimal():
            log.count = int(rest)
        elif mark == _MARK and (message := _message_in(rest)):
            log.messages.append(message)
            log.count = message.number
        elif line:
            log.printed.append(line)
    return log


def _message_in(text: str) -> Message | None:
    try:
        number, kind, packed = text.split(" ")
        return Message(int(number), kind, zlib.decompress(base64.b64decode(packed)))
    except (ValueError, zlib.error):
        return None


def read_after(known: int, tail: Callable[[int], str]) -> Log:
    """Return the messages after the first `known`. `tail` gives so many of the log's last lines.

    Ray cannot serve a log from an offset, so this asks for more lines until they reach back far enough.
    """
    lines = 1
    while True:
        text = tail(lines)
        log = read_feed(text)
        has_nothing_new = 0 < log.count <= known
        reaches_back = any(message.number <= known + 1 for message in log.messages)
        is_whole = len(text.splitlines()) < lines
        if has_nothing_new or reaches_back or is_whole:
            new = [message for message in log.messages if message.number > known]
            return Log(new, max(log.count, known))
        lines = max(2 * lines, _LINES_PER_MESSAGE * (log.count - known))
