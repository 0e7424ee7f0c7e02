"""Finds the trials that may guide a study: those of other devices, problems and versions, stored or still running."""

import json
import math
import threading
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tunefleet.cluster.study_setup import StudySetup
from tunefleet.core.errors import InputError, StoreError
from tunefleet.core.results import Phase, Status, rankable
from tunefleet.core.values import Config, Problem, Value, format_config
from tunefleet.search.expressions.parse import Scope
from tunefleet.search.objectives import Judge
from tunefleet.search.strategies.hints import FEWEST_RESULTS, MOST_HINTS, MOST_RESULTS, Hint, Hints
from tunefleet.storage.device_classes import plain_class
from tunefleet.storage.parquet_files import strings
from tunefleet.storage.rows import measured_of
from tunefleet.storage.standing import Standing
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.model import Workload
from tunefleet.workloads.problems import problem_distance

_NEIGHBOURS = 128
"""Of very many offers, a study compares this many on each side of it in the order of their problems, and a sample."""
_ENOUGH_TRIALS = 100
"""An offer with more is no better for that."""
_FEWEST_CLOSE = 3
_CLOSE_DOUBLINGS = 4
_FEWEST_CLOSE_RESULTS = 8
"""A study may follow its neighbours once so many, this close and with so many results, have ended their searches."""
_TELLING = [str(status) for status in Status if status is not Status.UNSUPPORTED]


@dataclass(frozen=True, eq=False)
class _Offer:
    """The trials of one study, of which `timed` have a time. They are made into a hint only if that is asked for."""

    problem: Problem
    device_class: str
    timed: int
    hint: Callable[[], Hint]
    in_job: bool = False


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
        self._mutex = threading.Lock()
        """A model asks for hints in its own thread, while the studies of a node that has joined enrol."""

    def enrol(self, setup: StudySetup, results: Hint) -> Hints:
        """Offer a study's results to the others as they come, and return its own hints."""
        problem = setup.instance.problem
        results.label = f"{_label(problem, setup.device_class)}, in this job"
        own = _Offer(problem, setup.device_class, _ENOUGH_TRIALS, lambda: results, in_job=True)
        with self._mutex:
            self._offers[setup.fingerprint, setup.device_class] = own
            self._enrolled += 1
            self._in_order = []

        @lru_cache(1)
        def by_relevance(enrolled: int) -> list[_Offer]:
            """The argument only makes the cache miss once another study has enrolled."""
            with self._mutex:
                others = [offer for offer in self._near(own) if offer is not own]
            return sorted(others, key=partial(_remoteness, own))

        def hints() -> Sequence[Hint]:
            offered = (offer.hint() for offer in by_relevance(self._enrolled))
            useful = (hint for hint in offered if len(hint.results) >= FEWEST_RESULTS)
            return list(islice(useful, MOST_HINTS))

        return hints

    def has_neighbours(self, setup: StudySetup) -> bool:
        """Whether the job has searched enough problems that are close to this study's, on its class of device."""
        with self._mutex:
            own = self._offers[setup.fingerprint, setup.device_class]
            offers = [offer for offer in self._near(own) if offer.in_job and offer.device_class == own.device_class]
        searched = [offer for offer in offers if offer.hint().is_complete]
        useful = [offer for offer in searched if len(offer.hint().results) >= _FEWEST_CLOSE_RESULTS]
        close = [offer for offer in useful if problem_distance(own.problem, offer.problem) <= _CLOSE_DOUBLINGS]
        return len(close) >= _FEWEST_CLOSE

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
    """Return them by fingerprint and device class. Their trials are read only for a hint."""
    outline = standing.store.outline("trials", workload=standing.workload.name, phase=str(Phase.SEARCH))
    outline = outline.filter(pc.is_in(outline["status"], strings(_TELLING)))
    is_timed = pc.is_in(outline["status"], strings([Status.OK]))
    outline = outline.append_column("timed", pc.multiply(outline["rows"], is_timed.cast("int64")))
    keys = ["fingerprint", "device_class", "problem"]
    groups = outline.group_by(keys).aggregate([("rows", "sum"), ("timed", "sum"), ("job", "max")])
    # A job's id starts with its date, and the latest version wins a tie.
    groups = groups.sort_by([("job_max", "descending")])
    problems = json.loads(f"[{','.join(groups['problem'].to_pylist())}]")
    offers = {}
    for group, problem in zip(groups.to_pylist(), problems, strict=True):
        if group["timed_sum"] and group["rows_sum"] >= FEWEST_RESULTS:
            device_class = plain_class(group["device_class"])
            hint = _StoredHint(standing, group["job_max"], group["fingerprint"], group["device_class"], problem)
            offers[group["fingerprint"], device_class] = _Offer(problem, device_class, group["timed_sum"], hint)
    return offers


@dataclass
class _StoredHint:
    standing: Standing
    latest_job: str
    fingerprint: str
    stored_class: str
    problem: Problem
    _hint: Hint | None = None

    def __call__(self) -> Hint:
        if self._hint is None:
            self._hint = Hint(f"{_label(self.problem, plain_class(self.stored_class))}, stored")
            with suppress(StoreError):  # A search can do without.
                self._read(self._hint)
        return self._hint

    def _read(self, hint: Hint) -> None:
        origins = self.standing.origins
        if origins.is_of_a_namesake({"job": self.latest_job}) or origins.is_unchecked({"job": self.latest_job}):
            return
        is_plain = self.standing.workload.objective.is_plain
        rows = self.standing.store.read(
            "trials",
            ["config", "time_ms"] if is_plain else ["config", "time_ms", "extra"],
            workload=self.standing.workload.name,
            fingerprint=self.fingerprint,
            device_class=self.stored_class,
            phase=str(Phase.SEARCH),
            status=_TELLING,
        )
        if is_plain:
            _fill(hint, rows)
        else:
            _fill_by_objective(hint, rows, self.standing.workload, self.problem)


def _remoteness(own: _Offer, offer: _Offer) -> float:
    """Another device counts like a size four times as large, and a handful of trials counts less than a hundred."""
    other_device = 0 if offer.device_class == own.device_class else 2
    few_trials = math.log2(_ENOUGH_TRIALS / min(_ENOUGH_TRIALS, offer.timed))
    return problem_distance(own.problem, offer.problem) + other_device + few_trials


def _fill(hint: Hint, rows: Any) -> None:
    if rows.num_rows > MOST_RESULTS:  # Take the fastest, and an even spread of the rest.
        fastest = np.arange(MOST_RESULTS // 4)
        spread = np.linspace(len(fastest), rows.num_rows - 1, MOST_RESULTS - len(fastest)).astype(np.int64)
        rows = rows.sort_by("time_ms").take(np.concatenate([fastest, spread]))
    latest = dict(zip(rows["config"].to_pylist(), rows["time_ms"].to_pylist(), strict=True))
    for config, time_ms in latest.items():
        believable_ms = time_ms if rankable(time_ms) else None
        hint.results.append((json.loads(config), believable_ms))


def _judge(workload: Workload, problem: Problem) -> Judge:
    """The workload may refuse an imported or earlier problem. What needs none of its values can still be judged."""
    with suppress(InputError):
        return Instance(workload, problem).judge()
    return Judge(workload.objective, workload.metrics, Scope(problem))


def _fill_by_objective(hint: Hint, rows: Any, workload: Workload, problem: Problem) -> None:
    """A trial that was not asked for one of the metrics says nothing, unlike one that has failed."""
    judge = _judge(workload, problem)
    latest = {row["config"]: row for row in rows[-4 * MOST_RESULTS :].to_pylist()}
    results: list[tuple[Config, float | None]] = []
    for text, row in latest.items():
        config = json.loads(text)
        measured = measured_of(row)
        if not row["time_ms"]:
            results.append((config, None))
        elif workload.needed_metrics <= measured.keys() and config.keys() >= set(workload.space.names):
            results.append((config, judge.outcome(config, measured).first_loss))
    if any(loss is not None for _, loss in results):
        hint.results += results[-MOST_RESULTS:]
