"""Tells a source that no config can compile from a corner of the space that does not, without using up the budget."""

import random
from collections import Counter
from collections.abc import Callable

from tunefleet.core.values import Config, Key
from tunefleet.search.space.space import Space

_SAME_ERRORS_BEFORE_PROBING = 2
_PROBES = 8


class BrokenSourceWatch:
    """`try_first` puts configs ahead of the queue, and returns those of them whose results will come."""

    def __init__(self, space: Space, try_first: Callable[[list[Config]], list[Config]]) -> None:
        self._space = space
        self._try_first = try_first
        self._errors = Counter[str]()
        self._awaited: set[Key] | None = None

    def is_broken(self, config: Config, first_error: str, trials: int) -> bool:
        """Take in a compile error. Return whether all `trials`, from all over the space, have had the same one."""
        self._errors[first_error] += 1
        error, count = self._errors.most_common(1)[0]
        if not error or count < max(trials, _SAME_ERRORS_BEFORE_PROBING):
            return False
        if self._awaited is None:
            probes = self._try_first(self._probes())
            self._awaited = {self._space.key(probe) for probe in probes}
        self._awaited.discard(self._space.key(config))
        return not self._awaited

    def _probes(self) -> list[Config]:
        """Return the last config, and a random one from each of the space's equal parts."""
        count = self._space.count
        chance = random.Random(0)
        indices = [count - 1]
        for part in range(_PROBES):
            indices.append((part * count + chance.randrange(count)) // _PROBES)
        return [self._space[index] for index in dict.fromkeys(indices)]
