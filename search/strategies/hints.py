"""Results from elsewhere that may guide a search. They are never results of the study itself."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from tunefleet.core.values import Value

FEWEST_RESULTS = 4
MOST_HINTS = 8
MOST_RESULTS = 2000
"""Of a hint that has more, the best and a sample of the rest are enough."""


@dataclass(eq=False)
class Hint:
    """Configs with the losses that a strategy would `learn`. A failure has none. A running study's list grows."""

    label: str
    results: list[tuple[Mapping[str, Value], float | None]] = field(default_factory=list)
    is_complete: bool = False
    """Whether it is of a study in this job whose search has ended."""


Hints = Callable[[], Sequence[Hint]]
"""Gives the hints that are worth using now, the most relevant first."""
