"""What NVRTC and hipRTC each provide. Neither needs a GPU or its driver."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol


@dataclass(frozen=True)
class Resources:
    """What one thread of a kernel needs, and the static shared memory of one block."""

    registers: int
    spill_bytes: int
    shared_bytes: int
    most_threads: int = 0
    """The largest block that its registers allow, or 0 if that is not known."""
    launch_bound: int = 0
    """The largest block that it was built for, or 0 if that is not known."""


@dataclass(frozen=True)
class Binary:
    """`image` is empty if the build failed. The log's places are spelt `file:line:`.

    `symbols` has the symbol for each name that was asked for, and `resources` is by the kernels' symbols.
    `code_digest` is the same for images that differ only in their notes and debugging information.
    """

    image: bytes
    log: str
    symbols: dict[str, str] = field(default_factory=dict)
    resources: dict[str, Resources] = field(default_factory=dict)
    code_digest: str = ""


class RuntimeCompiler(Protocol):
    """Making one raises TuneError if its library is missing."""

    version: str
    """Its name and version, which become part of a device's class."""
    header_folders: list[str]
    """Those that it searches after a workload's own."""

    def __init__(self) -> None: ...

    def version_files(self) -> list[str]:
        """Return files that change whenever the libraries of headers that come with it do."""
        return []

    def compile(self, text: str, arch: str, names: Sequence[str], options: Sequence[str]) -> Binary:
        """`names` are C++ expressions for kernels and variables. The log calls a fault in one of them `<names>`."""
