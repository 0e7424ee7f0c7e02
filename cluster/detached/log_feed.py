"""A job's rows as lines of text, and the store that is rebuilt from them.

A job that Ray runs on a cluster's head can reach its submitter only through its log.
"""

import base64
import os
import time
import zlib
from typing import Any

import pyarrow as pa

from tunefleet.storage.jobs import JobRecord, job_records
from tunefleet.storage.store import Store
from tunefleet.storage.writer import Segments

_MARK = "@tunefleet "
_JOB_ROW_BYTES_PER_S = 2000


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
    def __init__(self, descriptor: int) -> None:
        self._file = os.fdopen(descriptor, "wb")
        self._job_due: float | None = None

    def say(self, kind: str, content: bytes = b"") -> int:
        line = f"\n{_MARK}{kind} ".encode() + base64.b64encode(zlib.compress(content)) + b"\n"
        self._file.write(line)
        self._file.flush()
        return len(line)

    def rows(self, table: str, rows: Any) -> None:
        if table != "jobs":
            self.say(table, encode(rows))
        elif self._job_due is None:
            self.say(table, encode(rows))
            self._job_due = 0
        elif time.monotonic() > self._job_due or rows["state"][0].as_py() != "running":
            size = self.say(table, encode(rows.drop_columns("files")))
            self._job_due = time.monotonic() + size / _JOB_ROW_BYTES_PER_S


def read_feed(text: str) -> tuple[list[tuple[str, bytes]], list[str]]:
    """Return the messages on the whole lines of a log, and its other lines."""
    messages, others = [], []
    for line in text.split("\n")[:-1]:
        try:
            if line.startswith(_MARK):
                _, kind, content = line.split(" ")
                messages.append((kind, zlib.decompress(base64.b64decode(content))))
                continue
        except (ValueError, zlib.error):
            pass
        if line:
            others.append(line)
    return messages, others


class Mirror:
    """Writes the rows of one run's feed to a store. The same feed always gives the same files."""

    def __init__(self, store: Store, run: str) -> None:
        self._segments = {table: Segments(store, table, run) for table in ("trials", "winners")}
        self._files: Any = None
        self.record: JobRecord | None = None

    def take(self, messages: list[tuple[str, bytes]]) -> None:
        for kind, content in messages:
            if segments := self._segments.get(kind):
                segments.add(decode(content))
                if segments.is_full:
                    segments.flush()
        for segments in self._segments.values():
            segments.flush()
        rows = [content for kind, content in messages if kind == "jobs"]
        if rows:
            self._files = decode(rows[0])["files"] if self._files is None else self._files
            (self.record,) = job_records(
                row | {"files": self._files[0].as_py()} for row in decode(rows[-1]).to_pylist()
            )
