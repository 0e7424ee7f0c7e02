"""Configs that have the same machine code and launch. Only one of them at a time is among the leaders."""

from collections import defaultdict, deque

from tunefleet.core.results import Result
from tunefleet.core.values import Config, Key
from tunefleet.search.messages import Original
from tunefleet.search.ranking.base import Ranking
from tunefleet.search.space.space import Space


class Twins:
    """Passes results on to the ranking. A final of twins would only time one kernel against itself."""

    def __init__(self, space: Space, default: Config | None, ranking: Ranking) -> None:
        self.originals: list[Original] = []
        self._space = space
        self._default = default
        self._ranking = ranking
        self._identities: dict[Key, str] = {}
        self._entered = defaultdict[str, list[Config]](list)
        self._in_reserve = defaultdict[str, deque[tuple[Config, Result, str]]](deque)
        self._wrong: set[str] = set()

    def add(self, config: Config, result: Result, worker: str) -> None:
        """Take in a result of the search, whatever its status."""
        identity = result.extra.get("identity")
        if not identity:
            self._ranking.add(config, result, worker)
            return
        if result.is_misdeed:
            self.condemn(identity)
        if result.time_ms is None or identity in self._wrong:
            return
        self._identities[self._space.key(config)] = identity
        if not self._entered[identity]:
            self.originals.append(Original(identity, config, result.samples_ms))
        elif config != self._default:
            self._in_reserve[identity].append((config, result, worker))
            return
        self._entered[identity].append(config)
        self._ranking.add(config, result, worker)

    def fail(self, config: Config, result: Result) -> None:
        """Take in a later failure. At another size, twins may part ways, so the next one gets its chance."""
        identity = self._identities.get(self._space.key(config))
        if identity is None:
            return
        if "edge_problem" not in result.extra:
            if result.is_misdeed:
                self.condemn(identity)
        elif self._in_reserve[identity]:
            twin, its_result, worker = self._in_reserve[identity].popleft()
            self._entered[identity].append(twin)
            self._ranking.add(twin, its_result, worker)

    def condemn(self, identity: str) -> None:
        """Code that was wrong once must not win under another config's name."""
        self._wrong.add(identity)
        self._in_reserve.pop(identity, None)
        self._ranking.bar(self._entered[identity])
