"""A job's rows as lines of text, and the store that is rebuilt from them.

A job that Ray runs on a cluster's head can reach its submitter only through its log.
"""

import base64
import os
import time
import zlib
from typing import Any

import pyarrow as pa

from tunefleet.storage.jobs import JobRecord, job_record
from tunefleet.storage.store import Row, Store
from tunefleet.storage.writer import Segments

_MARK = "@tunefleet "
_JOB_ROW_BYTES_PER_S = 2000
"""A follower fetches the whole log at each look, so heartbeats may let it grow only this fast."""

Message = tuple[str, bytes]
"""A kind, such as a table's name, and its content."""


def encode(rows: Any) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as stream:
        stream.write_table(rows)
    return bytes(sink.getvalue())


def decode(data: bytes) -> Any:
    rows = pa.ipc.open_stream(data).read_all()
    rows.validate(full=True)
    return rows


class Feed:
    """Writes messages to a log, a line each."""

    def __init__(self, descriptor: int) -> None:
        self._file = os.fdopen(descriptor, "wb")
        self._has_sent_files = False
        self._job_row_due = 0.0

    def say(self, kind: str, content: bytes = b"") -> int:
        """Return how many bytes it took."""
        packed = base64.b64encode(zlib.compress(content))
        line = f"\n{_MARK}{kind} ".encode() + packed + b"\n"
        self._file.write(line)
        self._file.flush()
        return len(line)

    def rows(self, table: str, rows: Any) -> None:
        if table == "jobs":
            self._job_row(rows)
        else:
            self.say(table, encode(rows))

    def _job_row(self, row: Any) -> None:
        """Only the first has the job's files. Later ones are left out if they come too soon, except for the last."""
        if not self._has_sent_files:
            self.say("jobs", encode(row))
            self._has_sent_files = True
            return
        has_ended = row["state"][0].as_py() != "running"
        if has_ended or time.monotonic() > self._job_row_due:
            size = self.say("jobs", encode(row.drop_columns("files")))
            self._job_row_due = time.monotonic() + size / _JOB_ROW_BYTES_PER_S


def read_feed(text: str) -> tuple[list[Message], list[str]]:
    """Return the messages on the whole lines of a log, and its other lines."""
    messages = []
    others = []
    for line in text.split("\n")[:-1]:
        if message := _message_on(line):
            messages.append(message)
        elif line:
            others.append(line)
    return messages, others


def _message_on(line: str) -> Message | None:
    if not line.startswith(_MARK):
        return None
    try:
        _, kind, packed = line.split(" ")
        return kind, zlib.decompress(base64.b64decode(packed))
    except (ValueError, zlib.error):
        return None


class Mirror:
    """Writes the rows of one run's feed to a store. The same feed always gives the same files."""

    def __init__(self, store: Store, run: str) -> None:
        self.record: JobRecord | None = None
        """The job's latest row, which is the caller's to write."""
        self._segments = {table: Segments(store, table, run) for table in ("trials", "winners")}
        self._files: list[Row] | None = None

    def take(self, messages: list[Message]) -> None:
        for kind, content in messages:
            if segments := self._segments.get(kind):
                segments.add(decode(content))
                if segments.is_full:
                    segments.flush()
        for segments in self._segments.values():
            segments.flush()
        job_rows = [content for kind, content in messages if kind == "jobs"]
        if not job_rows:
            return
        if self._files is None:
            self._files = decode(job_rows[0])["files"][0].as_py()
        (latest,) = decode(job_rows[-1]).to_pylist()
        self.record = job_record(latest | {"files": self._files})
