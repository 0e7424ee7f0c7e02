"""Finds the trials that may guide a study: those of other devices, problems and versions, stored or still running."""

import json
import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tunefleet.cluster.study_setup import StudySetup
from tunefleet.core.results import Phase, Status, rankable
from tunefleet.core.values import Value, format_config
from tunefleet.search.strategies.hints import FEWEST_RESULTS, MOST_HINTS, MOST_RESULTS, Hint, Hints
from tunefleet.storage.device_classes import plain_class
from tunefleet.storage.standing import Standing
from tunefleet.storage.store import split_by
from tunefleet.workloads.model import Problem
from tunefleet.workloads.problems import problem_distance

_NEIGHBOURS = 128
"""Of very many offers, a study compares this many on each side of it in the order of their problems, and a sample."""


@dataclass(frozen=True, eq=False)
class _Offer:
    problem: Problem
    device_class: str
    size: int
    hint: Callable[[], Hint]

    @property
    def place(self) -> list[tuple[str, bool, Value]]:
        return [(name, isinstance(value, str), value) for name, value in sorted(self.problem.items())]


def _label(problem: Problem, device_class: str) -> str:
    return f"{format_config(problem)} on {device_class}".strip()


class WarmStart:
    def __init__(self, standing: Standing, fresh: bool) -> None:
        self._offers = {} if fresh else _stored_offers(standing)
        self._enrolled = 0
        self._in_order: list[_Offer] = []

    def enrol(self, setup: StudySetup, results: Hint) -> Hints:
        """Offer a study's results to the others as they come, and return its own hints."""
        problem = setup.instance.problem
        results.label = f"{_label(problem, setup.device_class)}, in this job"
        own = _Offer(problem, setup.device_class, 100, lambda: results)
        self._offers[setup.fingerprint, setup.device_class] = own
        self._enrolled, self._in_order = self._enrolled + 1, []

        @lru_cache(1)
        def by_relevance(enrolled: int) -> list[_Offer]:
            return sorted((offer for offer in self._near(own) if offer is not own), key=partial(_remoteness, own))

        def hints() -> Sequence[Hint]:
            offered = (offer.hint() for offer in by_relevance(self._enrolled))
            return list(islice((each for each in offered if len(each.results) >= FEWEST_RESULTS), MOST_HINTS))

        return hints

    def _near(self, own: _Offer) -> Iterable[_Offer]:
        if len(self._offers) <= 3 * _NEIGHBOURS:
            return self._offers.values()
        offers = self._in_order = self._in_order or sorted(self._offers.values(), key=lambda each: each.place)
        at = bisect_left(offers, own.place, key=lambda each: each.place)
        return dict.fromkeys(
            offers[max(0, at - _NEIGHBOURS) : at + _NEIGHBOURS] + offers[:: len(offers) // _NEIGHBOURS]
        )


def _stored_offers(standing: Standing) -> dict[tuple[str, str], _Offer]:
    keys = ["fingerprint", "device_class", "problem"]
    columns = [*keys, "job", "config", "status", "time_ms"]
    trials = standing.store.read("trials", columns, workload=standing.workload.name, phase=str(Phase.SEARCH))
    trials = trials.filter(pc.not_equal(trials["status"], str(Status.UNSUPPORTED)))
    offers = {}
    # Files are named by date, and the latest version wins a tie.
    for (fingerprint, device_class, text), rows in reversed(split_by(trials, *keys).items()):
        timed = rows.num_rows - rows["time_ms"].null_count
        if timed and not standing.origins.is_of_a_namesake({"job": rows["job"][-1].as_py()}):
            problem, device_class = json.loads(text), plain_class(device_class)
            hint = cache(partial(_read_hint, rows, f"{_label(problem, device_class)}, stored"))
            offers[fingerprint, device_class] = _Offer(problem, device_class, timed, hint)
    return offers


def _remoteness(study: _Offer, offer: _Offer) -> float:
    """Another device counts like a size four times as large, and a handful of trials counts less than a hundred."""
    other_device = 0 if offer.device_class == study.device_class else 2
    return problem_distance(study.problem, offer.problem) + other_device + math.log2(100 / min(100, offer.size))


def _read_hint(rows: Any, label: str) -> Hint:
    if rows.num_rows > MOST_RESULTS:
        best = MOST_RESULTS // 4
        spread = np.linspace(best, rows.num_rows - 1, MOST_RESULTS - best).astype(np.int64)
        rows = rows.sort_by("time_ms").take(np.r_[:best, spread])
    latest = dict(zip(rows["config"].to_pylist(), rows["time_ms"].to_pylist(), strict=True))
    return Hint(label, [(json.loads(config), ms if rankable(ms) else None) for config, ms in latest.items()])
