"""Notices when the default config, whose output stands in for a reference, is outvoted by the others."""

from collections.abc import Mapping, Sequence

from tunefleet.core.results import Status

Sketches = Mapping[str, Sequence[float]]
"""For each output that differs from the default's: the size of the difference, and then some projections of it."""

_ALIKE = 0.02
_MOST_CAMPS = 64


class Dissent:
    """`is_upheld` may be set if an earlier job has found the default outvoted."""

    def __init__(self) -> None:
        self.is_upheld = False
        self._voters = 0
        self._camps: list[Sketches] = []
        self._sizes: list[int] = []

    def add(self, status: Status, sketches: Sketches | None) -> None:
        """Take in a config other than the default. Only one that gave an output has a vote."""
        self._voters += status is Status.OK or bool(sketches)
        if not sketches:
            return
        for number, camp in enumerate(self._camps):
            if _agree(camp, sketches):
                self._sizes[number] += 1
                return
        if len(self._camps) < _MOST_CAMPS:
            self._camps.append(sketches)
            self._sizes.append(1)

    def objection(self) -> str | None:
        largest = max(self._sizes, default=0)
        if largest >= 2 and 2 * largest > self._voters:
            found = f"{largest:,} of {self._voters:,} other configs agree with each other and not with the default"
        elif self.is_upheld:
            found = "an earlier job found that most configs agree with each other and not with the default"
        else:
            return None
        return f"{found}, whose output stands in for a reference. So there is no winner: add a [check] reference"


def _agree(a: Sketches, b: Sketches) -> bool:
    return a.keys() == b.keys() and all(
        abs(x - y) <= _ALIKE * a[name][0] for name in a for x, y in zip(a[name], b[name], strict=True)
    )
