"""A checksum of a whole Parquet file. Parquet's own leave the footer out, and a damaged footer can abort Arrow.

It lies just before the footer, where no reader looks. So a copy by another tool has none, not a stale one.
"""

import zlib

_MARK = b"tunefleet.crc32:"
_SIZE = len(_MARK) + 4


def _footer_start(data: memoryview) -> int:
    return len(data) - 8 - int.from_bytes(data[-8:-4], "little")


def _stamp(body: memoryview, footer: memoryview) -> bytes:
    return _MARK + zlib.crc32(footer, zlib.crc32(body)).to_bytes(4, "little")


def with_checksum(data: memoryview) -> bytes:
    start = _footer_start(data)
    return b"".join([data[:start], _stamp(data[:start], data[start:]), data[start:]])


def require_intact(data: memoryview) -> None:
    """Raise ValueError if the file has a checksum that does not match."""
    start = _footer_start(data)
    stamp = bytes(data[start - _SIZE : start]) if start >= _SIZE else b""
    if stamp.startswith(_MARK) and stamp != _stamp(data[: start - _SIZE], data[start:]):
        raise ValueError("it is damaged: its checksum does not match")
