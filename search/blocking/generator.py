"""A list of candidates to walk, shuffle, sort and prune. Ids survive all of it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tunefleet.search.blocking.enumeration import Enumeration
from tunefleet.search.blocking.rules import TileRules
from tunefleet.search.blocking.schemes import Check, Scheme
from tunefleet.search.blocking.tiles import Candidate
from tunefleet.search.expressions.parse import Expression
from tunefleet.search.space.points import ranks
from tunefleet.search.space.shuffle import Shuffle


class Generator:
    def __init__(self, candidates: Iterable[Candidate]) -> None:
        self._candidates = list(candidates)
        self._cursor = 0

    @classmethod
    def enumerate(
        cls,
        shape: Mapping[str, int],
        simd: int,
        schemes: Sequence[str],
        *,
        rules: Mapping[str, Mapping[str, Any]] | None = None,
        checks: Sequence[tuple[str, bool]] = (),
        tune_level: int = 0,
    ) -> "Generator":
        """Enumerate as `[space.blocking]` does. Each check is an expression and whether it is optional."""
        by_dimension = {name: TileRules(**each) for name, each in (rules or {}).items()}
        parsed = [replace(Scheme.parse(text), rules=by_dimension) for text in schemes]
        tests = [Check(Expression(text), optional) for text, optional in checks]
        return cls(Enumeration(shape, simd, parsed, tests, tune_level).candidates())

    def led_by(self, first: Candidate) -> "Generator":
        """Return a generator that starts with this candidate and does not repeat it. It keeps its id if it has one."""
        same = [each for each in self if (each.blocking, each.bufs) == (first.blocking, first.bufs)]
        lead = same or [replace(first, id=1 + max((each.id for each in self), default=-1))]
        return Generator(lead + [each for each in self if each not in same])

    def only(self, index: int) -> "Generator":
        return Generator([replace(self[index], id=0)])

    def __len__(self) -> int:
        return len(self._candidates)

    def __getitem__(self, index: int) -> Candidate:
        return self._candidates[index]

    def __iter__(self) -> Iterator[Candidate]:
        return iter(self._candidates)

    @property
    def cursor(self) -> int:
        return self._cursor

    @cursor.setter
    def cursor(self, index: int) -> None:
        if not 0 <= index <= len(self):
            raise IndexError(f"the cursor goes from 0 to {len(self)}, not {index}")
        self._cursor = index

    @property
    def exhausted(self) -> bool:
        return self._cursor == len(self)

    def advance(self) -> Candidate:
        """Return the candidate under the cursor, and move on."""
        self.cursor += 1
        return self[self._cursor - 1]

    def sample(self, count: int, seed: int) -> list[Candidate]:
        shuffle = Shuffle(len(self), seed)
        return [self[shuffle[index]] for index in range(min(count, len(self)))]

    def shuffle(self, seed: int) -> None:
        self._candidates = self.sample(len(self), seed)

    def remove(self, unwanted: Callable[[Candidate], bool]) -> None:
        """The cursor stays on its candidate, or moves to the next that is kept."""
        kept = [(index, each) for index, each in enumerate(self) if not unwanted(each)]
        self._candidates, self._cursor = [each for _, each in kept], sum(index < self._cursor for index, _ in kept)

    def sort(self, key: Callable[[Candidate], Any], start: int = 0, stop: int | None = None) -> None:
        self._candidates[start:stop] = sorted(self._candidates[start:stop], key=lambda each: (key(each), each.id))

    def distances(self, origin: int) -> list[int]:
        """Return each candidate's rank distance from the one at position `origin`."""
        tiles = [each.blocking.tiles for each in self]
        total = np.zeros(len(self), np.int64)
        for level, name in {(level, name) for each in tiles for level, tile in each.items() for name, _ in tile.blocks}:
            coordinates = ranks([each[level].get(name) for each in tiles], also=[1])
            total += np.abs(coordinates - coordinates[origin])
        return list(total.tolist())
