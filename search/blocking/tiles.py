"""Tiles, blockings and candidates, with their text and CSV forms."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import ClassVar

from tunefleet.core.errors import InputError
from tunefleet.search.expressions.operators import round_up

LEVELS = ("loop", "thread_group", "iter")
"""In the order in which they print and sort."""
LETTERS = dict(zip(LEVELS, "lTi", strict=True))
PREFIXES = dict(zip(LEVELS, ("LOOP", "GROUP", "ITER"), strict=True))
DIMENSION = r"[A-Za-z_]+"
NO_HINT = -1
"""The `bufs` of a candidate that leaves the staging buffers to the kernel."""

_BLOCK = rf"({DIMENSION})([0-9]{{1,18}})"


def parameter_name(level: str, dimension: str) -> str:
    return f"{PREFIXES[level]}_{dimension.upper()}"


@dataclass(frozen=True, order=True)
class Tile:
    """Block sizes by dimension. An absent dimension counts as 1, but differs from an explicit 1 in identity."""

    blocks: tuple[tuple[str, int], ...] = ()

    @classmethod
    def of(cls, blocks: Mapping[str, int] | Iterable[tuple[str, int]]) -> "Tile":
        if isinstance(blocks, Mapping):
            blocks = blocks.items()
        pairs = sorted(blocks)
        has_repeats = len(dict(pairs)) != len(pairs)
        if has_repeats or not all(re.fullmatch(DIMENSION, name) and size > 0 for name, size in pairs):
            raise InputError(f"{pairs} is not a tile: each dimension comes once, with no digits and a size from 1 up")
        return cls(tuple(pairs))

    @classmethod
    def parse(cls, text: str) -> "Tile":
        if not re.fullmatch(f"x|({_BLOCK})+", text):
            raise InputError(f"{text!r} is not a tile. Write a size after each name, as in m8n16, or x for none.")
        return cls.of((name, int(size)) for name, size in re.findall(_BLOCK, text))

    def get(self, dimension: str) -> int:
        return dict(self.blocks).get(dimension, 1)

    def __str__(self) -> str:
        return "".join(f"{name}{size}" for name, size in self.blocks) or "x"


@dataclass(frozen=True, order=True)
class Blocking:
    """A SIMD width, and how many steps (`loop`) how many threads (`thread_group`) take over what tile (`iter`)."""

    simd: int
    loop: Tile = Tile()
    thread_group: Tile = Tile()
    iter: Tile = Tile()

    @property
    def tiles(self) -> dict[str, Tile]:
        return dict(zip(LEVELS, (self.loop, self.thread_group, self.iter), strict=True))

    @property
    def text(self) -> str:
        tiles = " ".join(f"{LETTERS[level]}={tile}" for level, tile in self.tiles.items())
        return f"simd={self.simd} {tiles}"

    @property
    def csv(self) -> str:
        return ",".join(map(str, [self.simd, *self.tiles.values()]))

    def efficiency(self, shape: Mapping[str, int]) -> float:
        """Return the share of the work that is not padding."""
        padded_work = 1
        for name, size in shape.items():
            block = math.prod(tile.get(name) for tile in self.tiles.values())
            padded_work *= round_up(size, block)
        return float(math.prod(shape.values()) / padded_work)


@dataclass(frozen=True)
class Candidate:
    """A blocking with its place in the enumeration. A `bufs` of 0 asks for no staging or prefetch buffers."""

    CSV_HEADER: ClassVar = "simd,loop,tg,iter,bufs_hint"

    blocking: Blocking
    id: int = 0
    bufs: int = NO_HINT

    @classmethod
    def parse(cls, text: str, simd: int | None = None) -> "Candidate":
        """Read the text form, with its parts in any order. `simd` serves if the text has no width."""
        parts: dict[str, str] = {}
        for word in text.split():
            key, _, value = word.partition("=")
            if key not in ("simd", "bufs", *LETTERS.values()) or key in parts:
                raise InputError(
                    f"{text!r} is not a blocking, at {word!r}. Write it as simd=16 l=k4 T=m2n4 i=k16m8n16."
                )
            parts[key] = value
        width = parts.get("simd", str(simd))
        bufs = parts.get("bufs", str(NO_HINT))
        if not re.fullmatch("[1-9][0-9]{0,8}", width) or not re.fullmatch("-1|[0-9]{1,9}", bufs):
            raise InputError(f"{text!r} is not a blocking: simd is a number from 1 up, and bufs from -1 up")
        tiles = [Tile.parse(parts.get(letter, "x")) for letter in LETTERS.values()]
        return cls(Blocking(int(width), *tiles), bufs=int(bufs))

    @property
    def text(self) -> str:
        if self.bufs == NO_HINT:
            return self.blocking.text
        return f"{self.blocking.text} bufs={self.bufs}"

    @property
    def csv(self) -> str:
        return f"{self.blocking.csv},{self.bufs}"

    @property
    def display(self) -> str:
        """The form in which oneDNN prints it."""
        if self.bufs == 0:
            return f'cfg="{self.blocking.text} s=x0 p=x0"'
        return f'cfg="{self.blocking.text}"'
