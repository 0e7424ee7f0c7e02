"""One queue of work for each worker, kept level by stealing."""

from collections import deque
from collections.abc import Sequence
from typing import Generic, TypeVar

from tunefleet.search.scheduling.balance import adjust_team, balance211

Item = TypeVar("Item")


class Shards(Generic[Item]):
    """Items that come while there is no worker go to the first that joins."""

    def __init__(self) -> None:
        self._shards: dict[str, deque[Item]] = {}
        self._unowned: list[Item] = []
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def __contains__(self, worker: str) -> bool:
        return worker in self._shards

    @property
    def team(self) -> int:
        """How many workers have joined."""
        return len(self._shards)

    def join(self, worker: str) -> None:
        if worker not in self._shards:
            self._shards[worker] = deque(self._unowned)
            self._unowned = []

    def leave(self, worker: str) -> None:
        """Split the worker's shard among the rest."""
        shard = self._shards.pop(worker, deque())
        self._count -= len(shard)
        self.add(list(shard))

    def add(self, items: Sequence[Item]) -> None:
        """Give each worker its balance211 share."""
        self._count += len(items)
        if not self._shards:
            self._unowned += items
            return
        team = adjust_team(0, len(items), self.team)
        for number, shard in zip(range(team), self._shards.values(), strict=False):
            share = balance211(len(items), team, number)
            shard.extend(items[share.start : share.stop])

    def lease(self, worker: str, most: int) -> list[Item]:
        """Take from the front of the worker's shard. If that is empty, steal the back half of the longest first."""
        shard = self._shards[worker]
        if self._count and not shard:
            longest = max(self._shards.values(), key=len)
            half = (len(longest) + 1) // 2
            shard.extendleft([longest.pop() for _ in range(half)])
        leased = [shard.popleft() for _ in range(min(most, len(shard)))]
        self._count -= len(leased)
        return leased

    def take_all(self) -> list[Item]:
        items = self._unowned
        for shard in self._shards.values():
            items += shard
            shard.clear()
        self._unowned = []
        self._count = 0
        return items
