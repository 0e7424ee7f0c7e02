"""Checksums of a Parquet file's body and footer. Parquet's own leave the footer out, and a damaged one can abort Arrow.

They lie just before the footer, where no reader looks. So a copy by another tool has none, not stale ones.
The footer has its own, so that a file which it rules out need not be read.
"""

import zlib
from typing import Any

_MARK = b"tunefleet.crc32:"
_CRC_BYTES = 4
_BLOCK_BYTES = len(_MARK) + 2 * _CRC_BYTES
"""The block has the mark, the body's checksum and the footer's."""
_ENDING_BYTES = 8
"""A Parquet file ends in the length of its metadata, and `PAR1`."""


def _crc(data: bytes | memoryview) -> bytes:
    return zlib.crc32(data).to_bytes(_CRC_BYTES, "little")


def _footer_size(ending: bytes | memoryview) -> int:
    return _ENDING_BYTES + int.from_bytes(ending[-8:-4], "little")


def with_checksums(data: memoryview) -> bytes:
    start = len(data) - _footer_size(data)
    body = data[:start]
    footer = data[start:]
    return b"".join([body, _MARK, _crc(body), _crc(footer), footer])


class Checksums:
    """Checks an Arrow file's footer at once, and its body on request. Raises ValueError on a mismatch."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self._body_crc: bytes | None = None
        size = file.size()
        ending = file.read_at(min(_ENDING_BYTES, size), max(0, size - _ENDING_BYTES))
        self._body_size = size - _BLOCK_BYTES - _footer_size(ending)
        if self._body_size < 0:
            return
        tail = file.read_at(size - self._body_size, self._body_size)
        if tail.startswith(_MARK):
            crcs = tail[len(_MARK) : _BLOCK_BYTES]
            self._body_crc = crcs[:_CRC_BYTES]
            _require(crcs[_CRC_BYTES:], tail[_BLOCK_BYTES:])

    def check_body(self) -> None:
        if self._body_crc is not None:
            _require(self._body_crc, self._file.read_at(self._body_size, 0))


def _require(expected: bytes, data: bytes) -> None:
    if _crc(data) != expected:
        raise ValueError("it is damaged: its checksum does not match")
