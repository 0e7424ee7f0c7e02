"""Checksums of a Parquet file's body and footer. Parquet's own leave the footer out, and a damaged one can abort Arrow.

They lie just before the footer, where no reader looks. So a copy by another tool has none, not stale ones.
The footer has its own, so that a file which it rules out need not be read.
"""

import zlib
from typing import Any

_MARK = b"tunefleet.crc32:"
_SIZE = len(_MARK) + 8


def _crc(data: bytes | memoryview) -> bytes:
    return zlib.crc32(data).to_bytes(4, "little")


def _footer_size(ending: bytes | memoryview) -> int:
    return 8 + int.from_bytes(ending[-8:-4], "little")


def with_checksums(data: memoryview) -> bytes:
    start = len(data) - _footer_size(data)
    body, footer = data[:start], data[start:]
    return b"".join([body, _MARK, _crc(body), _crc(footer), footer])


class Checksums:
    """Checks an Arrow file's footer at once, and its body on request. Raises ValueError on a mismatch."""

    def __init__(self, file: Any) -> None:
        self._file, size = file, file.size()
        self._body_size = size - _SIZE - _footer_size(file.read_at(min(8, size), max(0, size - 8)))
        tail = file.read_at(size - self._body_size, self._body_size) if self._body_size >= 0 else b""
        self._sums = tail[len(_MARK) : _SIZE] if tail.startswith(_MARK) else b""
        if self._sums:
            _require(self._sums[4:], tail[_SIZE:])

    def check_body(self) -> None:
        if self._sums:
            _require(self._sums[:4], self._file.read_at(self._body_size, 0))


def _require(expected: bytes, data: bytes) -> None:
    if _crc(data) != expected:
        raise ValueError("it is damaged: its checksum does not match")
