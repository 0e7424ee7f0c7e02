"""A list of candidates to walk, shuffle, sort and prune. Ids survive all of it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tunefleet.search.blocking.enumeration import Enumeration, block_sizes
from tunefleet.search.blocking.rules import TileRules
from tunefleet.search.blocking.schemes import Check, Scheme
from tunefleet.search.blocking.tiles import Candidate
from tunefleet.search.expressions.parse import Expression
from tunefleet.search.space.points import ranks
from tunefleet.search.space.shuffle import Shuffle


class Generator:
    """A sequence of candidates, with a cursor on the next one to try."""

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
        by_dimension = {name: TileRules(**fields) for name, fields in (rules or {}).items()}
        parsed_schemes = [replace(Scheme.parse(text), rules=by_dimension) for text in schemes]
        parsed_checks = [Check(Expression(text), optional) for text, optional in checks]
        enumeration = Enumeration(shape, simd, parsed_schemes, parsed_checks, tune_level)
        return cls(enumeration.candidates())

    def led_by(self, first: Candidate) -> "Generator":
        """Return a generator that starts with this candidate and does not repeat it. It keeps its id if it has one."""
        leading = []
        others = []
        for candidate in self:
            if candidate.blocking == first.blocking and candidate.bufs == first.bufs:
                leading.append(candidate)
            else:
                others.append(candidate)
        if not leading:
            last_id = max((candidate.id for candidate in self), default=-1)
            leading.append(replace(first, id=last_id + 1))
        return Generator(leading + others)

    def only(self, index: int) -> "Generator":
        """Return a generator of one candidate, whose id is 0."""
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
        kept = [index for index, candidate in enumerate(self) if not unwanted(candidate)]
        self._candidates = [self[index] for index in kept]
        self._cursor = sum(index < self._cursor for index in kept)

    def sort(self, key: Callable[[Candidate], Any], start: int = 0, stop: int | None = None) -> None:
        """Sort the candidates from `start` to `stop`. Ties go by id."""
        part = self._candidates[start:stop]
        part.sort(key=lambda candidate: (key(candidate), candidate.id))
        self._candidates[start:stop] = part

    def distances(self, origin: int) -> list[int]:
        """Return each candidate's rank distance from the one at position `origin`."""
        all_sizes = [block_sizes(candidate.blocking) for candidate in self]
        slots = {slot for sizes in all_sizes for slot in sizes}
        total = np.zeros(len(self), np.int64)
        for slot in slots:
            coordinates = ranks([sizes.get(slot, 1) for sizes in all_sizes], also=[1])
            total += np.abs(coordinates - coordinates[origin])
        return list(total.tolist())
