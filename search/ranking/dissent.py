"""Notices when the default config, whose output stands in for a reference, is outvoted by the others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tunefleet.core.results import Status

Sketches = Mapping[str, Sequence[float]]
"""For each output that differs from the default's: the size of the difference, and then some projections of it."""

_ALIKE = 0.02
_MOST_CAMPS = 64


@dataclass
class _Camp:
    """Configs whose outputs differ from the default's in the same way."""

    sketches: Sketches
    size: int = 1


class Dissent:
    """`is_upheld` may be set if an earlier job has found the default outvoted."""

    def __init__(self) -> None:
        self.is_upheld = False
        self._voters = 0
        self._camps: list[_Camp] = []

    def add(self, status: Status, sketches: Sketches | None) -> None:
        """Take in a config other than the default. Only one that gave an output has a vote."""
        if status is Status.OK or sketches:
            self._voters += 1
        if not sketches:
            return
        for camp in self._camps:
            if _agree(camp.sketches, sketches):
                camp.size += 1
                return
        if len(self._camps) < _MOST_CAMPS:
            self._camps.append(_Camp(sketches))

    def objection(self) -> str | None:
        """Return why the default cannot stand in for a reference, if it is outvoted."""
        largest = max((camp.size for camp in self._camps), default=0)
        if largest >= 2 and 2 * largest > self._voters:
            found = f"{largest:,} of {self._voters:,} other configs agree with each other and not with the default"
        elif self.is_upheld:
            found = "an earlier job found that most configs agree with each other and not with the default"
        else:
            return None
        mend = "add a [check] reference, or a command's `expect`"
        return f"{found}, whose output stands in for a reference. So there is no winner: {mend}"


def _agree(a: Sketches, b: Sketches) -> bool:
    if a.keys() != b.keys():
        return False
    for name in a:
        if not a[name] and not b[name]:  # A stored row with no sketch gives its message as the name, and no numbers.
            continue
        tolerance = _ALIKE * a[name][0]
        if not all(abs(x - y) <= tolerance for x, y in zip(a[name], b[name], strict=True)):
            return False
    return True
