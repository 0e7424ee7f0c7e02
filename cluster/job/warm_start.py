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
_ENOUGH_TRIALS = 100
"""An offer with more is no better for that."""


@dataclass(frozen=True, eq=False)
class _Offer:
    """The trials of one study, of which `timed` have a time. They are made into a hint only if that is asked for."""

    problem: Problem
    device_class: str
    timed: int
    hint: Callable[[], Hint]


def _sort_key(offer: _Offer) -> list[tuple[str, bool, Value]]:
    """Order offers by their problems. The flag keeps a string from being compared with a number."""
    return [(name, isinstance(value, str), value) for name, value in sorted(offer.problem.items())]


def _label(problem: Problem, device_class: str) -> str:
    return f"{format_config(problem)} on {device_class}".strip()


class WarmStart:
    def __init__(self, standing: Standing, fresh: bool) -> None:
        self._offers = {} if fresh else _stored_offers(standing)
        self._enrolled = 0
        self._in_order: list[_Offer] = []
        """The offers by `_sort_key`, or none if they have not been sorted since the last one came."""

    def enrol(self, setup: StudySetup, results: Hint) -> Hints:
        """Offer a study's results to the others as they come, and return its own hints."""
        problem = setup.instance.problem
        results.label = f"{_label(problem, setup.device_class)}, in this job"
        own = _Offer(problem, setup.device_class, _ENOUGH_TRIALS, lambda: results)
        self._offers[setup.fingerprint, setup.device_class] = own
        self._enrolled += 1
        self._in_order = []

        @lru_cache(1)
        def by_relevance(enrolled: int) -> list[_Offer]:
            """The argument only makes the cache miss once another study has enrolled."""
            others = [offer for offer in self._near(own) if offer is not own]
            return sorted(others, key=partial(_remoteness, own))

        def hints() -> Sequence[Hint]:
            offered = (offer.hint() for offer in by_relevance(self._enrolled))
            useful = (hint for hint in offered if len(hint.results) >= FEWEST_RESULTS)
            return list(islice(useful, MOST_HINTS))

        return hints

    def _near(self, own: _Offer) -> Iterable[_Offer]:
        """A model's thread calls this, perhaps while another study enrols."""
        if len(self._offers) <= 3 * _NEIGHBOURS:
            return list(self._offers.values())
        offers = self._in_order or sorted(self._offers.values(), key=_sort_key)
        self._in_order = offers
        position = bisect_left(offers, _sort_key(own), key=_sort_key)
        neighbours = offers[max(0, position - _NEIGHBOURS) : position + _NEIGHBOURS]
        sample = offers[:: len(offers) // _NEIGHBOURS]
        return dict.fromkeys(neighbours + sample)


def _stored_offers(standing: Standing) -> dict[tuple[str, str], _Offer]:
    """Return them by fingerprint and device class."""
    keys = ["fingerprint", "device_class", "problem"]
    columns = [*keys, "job", "config", "status", "time_ms"]
    trials = standing.store.read("trials", columns, workload=standing.workload.name, phase=str(Phase.SEARCH))
    trials = trials.filter(pc.not_equal(trials["status"], str(Status.UNSUPPORTED)))
    offers = {}
    # Files are named by date, and the latest version wins a tie.
    for (fingerprint, stored_class, problem_text), rows in reversed(split_by(trials, *keys).items()):
        timed = rows.num_rows - rows["time_ms"].null_count
        latest_job = rows["job"][-1].as_py()
        if not timed or standing.origins.is_of_a_namesake({"job": latest_job}):
            continue
        problem = json.loads(problem_text)
        device_class = plain_class(stored_class)
        label = f"{_label(problem, device_class)}, stored"
        read_once = cache(partial(_read_hint, rows, label))
        offers[fingerprint, device_class] = _Offer(problem, device_class, timed, read_once)
    return offers


def _remoteness(own: _Offer, offer: _Offer) -> float:
    """Another device counts like a size four times as large, and a handful of trials counts less than a hundred."""
    other_device = 0 if offer.device_class == own.device_class else 2
    few_trials = math.log2(_ENOUGH_TRIALS / min(_ENOUGH_TRIALS, offer.timed))
    return problem_distance(own.problem, offer.problem) + other_device + few_trials


def _read_hint(rows: Any, label: str) -> Hint:
    if rows.num_rows > MOST_RESULTS:  # Take the fastest, and an even spread of the rest.
        fastest = np.arange(MOST_RESULTS // 4)
        spread = np.linspace(len(fastest), rows.num_rows - 1, MOST_RESULTS - len(fastest)).astype(np.int64)
        rows = rows.sort_by("time_ms").take(np.concatenate([fastest, spread]))
    latest = dict(zip(rows["config"].to_pylist(), rows["time_ms"].to_pylist(), strict=True))
    hint = Hint(label)
    for config, time_ms in latest.items():
        believable_ms = time_ms if rankable(time_ms) else None
        hint.results.append((json.loads(config), believable_ms))
    return hint
