"""Finds the trials that may guide a study: those of other devices, problems and versions, stored or still running."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tunefleet.cluster.studies import StudySetup
from tunefleet.search.axes import format_config
from tunefleet.search.hints import FEWEST_RESULTS, MOST_HINTS, MOST_RESULTS, Hint, Hints
from tunefleet.search.trials import Phase, Status, rankable
from tunefleet.storage.store import Store
from tunefleet.workloads.model import Problem
from tunefleet.workloads.problems import problem_distance

_KEYS = ["fingerprint", "device_class", "problem"]


@dataclass(frozen=True)
class _Offer:
    problem: Problem
    device_class: str
    size: int
    hint: Callable[[], Hint]


def label_of(problem: Problem, device_class: str) -> str:
    return f"{format_config(problem)} on {device_class}".strip()


class WarmStart:
    def __init__(self, store: Store, workload: str, fresh: bool) -> None:
        self._store, self._workload = store, workload
        self._running: dict[tuple[str, str], _Offer] = {}
        self._stored = {} if fresh else self._read()

    def enrol(self, setup: StudySetup, results: Hint) -> Hints:
        """Offer a study's results to the others as they come, and return its own hints."""
        problem = setup.instance.problem
        results.label = f"{label_of(problem, setup.device_class)}, in this job"
        own = self._running[setup.fingerprint, setup.device_class] = _Offer(
            problem, setup.device_class, 100, lambda: results
        )

        @cache
        def by_relevance(studies: int) -> list[_Offer]:
            offers = [offer for offer in (self._stored | self._running).values() if offer is not own]
            return sorted(offers, key=partial(_remoteness, own))

        def hints() -> Sequence[Hint]:
            offered = (offer.hint() for offer in by_relevance(len(self._running)))
            return list(islice((each for each in offered if len(each.results) >= FEWEST_RESULTS), MOST_HINTS))

        return hints

    def _read(self) -> dict[tuple[str, str], _Offer]:
        columns = [*_KEYS, "config", "status", "time_ms"]
        trials = self._store.read("trials", columns, workload=self._workload, phase=str(Phase.SEARCH))
        trials = trials.filter(pc.not_equal(trials["status"], str(Status.UNSUPPORTED)))
        groups = trials.group_by(_KEYS, use_threads=False).aggregate([("time_ms", "count")]).to_pylist()
        return {
            (group["fingerprint"], group["device_class"]): _Offer(
                json.loads(group["problem"]),
                group["device_class"],
                group["time_ms_count"],
                cache(partial(_read_hint, trials, group)),
            )
            for group in reversed(groups)  # Files are named by date, and the latest version wins a tie.
            if group["time_ms_count"]
        }


def _remoteness(study: _Offer, offer: _Offer) -> float:
    """Another device counts like a size four times as large, and a handful of trials counts less than a hundred."""
    other_device = offer.device_class != study.device_class
    return problem_distance(study.problem, offer.problem) + 2 * other_device + math.log2(100 / min(100, offer.size))


def _read_hint(trials: Any, group: dict[str, Any]) -> Hint:
    rows = trials.filter(pc.and_(*(pc.equal(trials[key], group[key]) for key in _KEYS[:2])))
    if rows.num_rows > MOST_RESULTS:
        best = MOST_RESULTS // 4
        spread = np.linspace(best, rows.num_rows - 1, MOST_RESULTS - best).astype(np.int64)
        rows = rows.sort_by("time_ms").take(np.r_[:best, spread])
    latest = dict(zip(rows["config"].to_pylist(), rows["time_ms"].to_pylist(), strict=True))
    results = [(json.loads(config), time_ms if rankable(time_ms) else None) for config, time_ms in latest.items()]
    return Hint(f"{label_of(json.loads(group['problem']), group['device_class'])}, stored", list(results))
