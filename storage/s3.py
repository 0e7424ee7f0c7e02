"""A store in an S3 bucket, through Arrow's file system."""

import contextlib
import os
import random
import secrets
import time
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import pyarrow as pa
from pyarrow import fs

from tunefleet.core.errors import InputError, suggest
from tunefleet.storage.access import EVERYONE, Readers
from tunefleet.storage.volume import Lock, data_files

CLAIM_LASTS = timedelta(seconds=15)
_OPTIONS = ("endpoint_override", "region", "scheme")


def _connect(options: dict[str, str]) -> Any:
    # Without these two, the SDK would ask the cloud metadata address for credentials, and AWS for the region.
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL") or None
    return fs.S3FileSystem(
        **{"region": region, "endpoint_override": endpoint} | options,
        connect_timeout=3,
        request_timeout=20,
        allow_delayed_open=True,  # A small file then takes one request.
    )


class S3Volume:
    remote = True

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        if "@" in url:
            raise InputError(
                "--store: keep credentials out of the URL. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        options = dict(parse_qsl(parts.query))
        for name in options.keys() - _OPTIONS:
            raise InputError(f"--store: the URL has an unknown option {name!r}. {suggest(name, _OPTIONS)}")
        if not parts.netloc or options.get("scheme", "https") not in ("http", "https"):
            raise InputError(f"--store: write {url} as s3://BUCKET/FOLDER")
        self.url = url
        self.files = _connect(options)
        self.root = "/".join(filter(None, [parts.netloc, *parts.path.split("/")]))

    def listing(self, folder: str) -> list[Any]:
        found = self.files.get_file_info(fs.FileSelector(f"{self.root}/{folder}", True, recursive=True))
        if not found:
            self._require_bucket()
        return [each for each in found if each.is_file]

    def _require_bucket(self) -> None:
        """Arrow lists a bucket that is not there as an empty one."""
        bucket = self.root.partition("/")[0]
        try:
            is_missing = self.files.get_file_info(bucket).type == fs.FileType.NotFound
        except OSError:  # A key that may use only one folder of the bucket is not told.
            return
        if is_missing:
            raise FileNotFoundError(f"there is no bucket {bucket!r}")

    def names(self, folder: str) -> list[str]:
        return list(self.stamps(folder))

    def stamps(self, folder: str) -> dict[str, str]:
        found = {each.path.removeprefix(f"{self.root}/"): each for each in self.listing(folder)}
        return {name: f"{found[name].size}-{found[name].mtime_ns}" for name in data_files(found)}

    def starting_with(self, name: str) -> list[str]:
        found = (each.path.removeprefix(f"{self.root}/") for each in self.listing(name.rpartition("/")[0]))
        return sorted(each for each in found if each.startswith(name))

    def exists(self, name: str) -> bool:
        return bool(self.files.get_file_info(f"{self.root}/{name}").is_file)

    def open(self, name: str) -> Any:
        for last in (False, False, True):  # A job's row may be replaced between the request for its size and the read.
            tolerated = () if last else (OSError,)
            with self.files.open_input_file(f"{self.root}/{name}") as file, contextlib.suppress(*tolerated):
                content = file.read_buffer()
                if last or not name.startswith("jobs/") or content[-4:].to_pybytes() == b"PAR1":
                    break
        return pa.BufferReader(content)

    def write(self, name: str, data: bytes | memoryview, readers: Readers = EVERYONE) -> None:
        with self.files.open_output_stream(f"{self.root}/{name}", compression=None) as stream:
            stream.write(data)

    def lock(self, name: str) -> Lock | None:
        """Each contender writes a claim and then lists them. Of two that overlap, at least one sees the other."""
        claim = _Claim(self, f".locks/{name}/{secrets.token_hex(8)}")
        self.write(claim.name, b"")
        claims = {each.path: each.mtime for each in self.listing(f".locks/{name}")}
        now = claims.pop(claim.path, None)  # By the server's clock.
        if now is None or any(now - renewed < CLAIM_LASTS for renewed in claims.values()):
            claim.release()
            time.sleep(random.uniform(0, 0.2))
            return None
        for stale in claims:
            self.files.delete_file(stale)
        return claim

    def is_locked(self, name: str) -> bool:
        return any(datetime.now(UTC) - each.mtime < CLAIM_LASTS for each in self.listing(f".locks/{name}"))


class _Claim:
    def __init__(self, volume: S3Volume, name: str) -> None:
        self._volume, self.name, self.path = volume, name, f"{volume.root}/{name}"

    def renew(self) -> bool:
        """Whoever takes over from a holder that was cut off deletes its claim."""
        if held := self._volume.exists(self.name):
            self._volume.write(self.name, b"")
        return held

    def release(self) -> None:
        with contextlib.suppress(OSError):
            self._volume.files.delete_file(self.path)
