"""A job's problems side by side: speed against size, which config wins where, and what one config for all costs."""

import json
import math
import statistics
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import pyarrow.compute as pc

from tunefleet.core.values import Config, Problem
from tunefleet.reports.page import charts
from tunefleet.reports.page.search_section import JUDGED
from tunefleet.reports.summary import StudyResult
from tunefleet.storage.hindsight import Hindsight
from tunefleet.storage.jobs import JobRecord
from tunefleet.storage.schemas import to_json
from tunefleet.storage.store import Store

_MOST_CONFIGS = 12


@dataclass(frozen=True)
class Contender:
    """`slowdowns` has its time over the best, in each study that timed it. It has `failed` in so many others."""

    config: Config
    wins: list[Problem]
    slowdowns: list[float]
    failed: int

    @property
    def mean_slowdown(self) -> float:
        return statistics.geometric_mean(self.slowdowns)


@dataclass(frozen=True)
class AcrossSizes:
    """`for_all` was correct in every study, and its worst slowdown is least. `varying` are the names that differ."""

    device_class: str
    count: int
    varying: list[str]
    chart: str
    winner_count: int
    contenders: list[Contender]
    for_all: Contender | None


def across_sizes(store: Store, record: JobRecord, studies: list[StudyResult]) -> list[AcrossSizes]:
    """Return one for each device class that has winners of several problems."""
    by_class = defaultdict(list)
    for study in studies:
        if study.best:
            by_class[study.device_class].append(study)
    return [_of_one_class(store, record, alike) for alike in by_class.values() if len(alike) > 1]


def _of_one_class(store: Store, record: JobRecord, studies: list[StudyResult]) -> AcrossSizes:
    wins = defaultdict(list)
    for study in studies:
        assert study.best
        wins[to_json(study.best.config)].append(study.problem)
    slowdowns, failures = _slowdowns(store, record, studies)
    order = list(studies[0].default)

    def contender(config: str) -> Contender:
        values = json.loads(config)
        in_order = {name: values[name] for name in order if name in values}
        return Contender(in_order, wins.get(config, []), slowdowns.get(config, []), failures.get(config, 0))

    winners = sorted(wins, key=lambda config: -len(wins[config]))
    everywhere = [config for config, each in slowdowns.items() if len(each) == len(studies)]
    for_all = min(everywhere, key=lambda config: sorted(slowdowns[config], reverse=True), default=None)
    varying = [name for name in studies[0].problem if len({study.problem[name] for study in studies}) > 1]
    return AcrossSizes(
        device_class=studies[0].device_class,
        count=len(studies),
        varying=varying,
        chart=_chart(studies, varying, winners),
        winner_count=len(winners),
        contenders=list(map(contender, winners[:_MOST_CONFIGS])),
        for_all=contender(for_all) if for_all else None,
    )


def _slowdowns(
    store: Store, record: JobRecord, studies: list[StudyResult]
) -> tuple[dict[str, list[float]], dict[str, int]]:
    """Return, by config, its slowdown in each study that timed it, and in how many it failed. Reused trials count."""
    own = {study.study for study in studies}
    fingerprints = [stored.fingerprint for stored in record.extra.studies if stored.study in own]
    wanted = {"workload": record.workload, "device_class": studies[0].device_class, "phase": "search"}
    stored_trials = store.read("trials", [*JUDGED, "time_ms"], fingerprint=fingerprints, **wanted)
    trials = Hindsight(store, record.workload).corrected(stored_trials)
    timed = trials.filter((pc.field("status") == "ok") & pc.field("time_ms").is_valid())
    times = timed.group_by(["fingerprint", "config"]).aggregate([("time_ms", "min")])
    bests = times.group_by("fingerprint").aggregate([("time_ms_min", "min")])
    times = times.join(bests, "fingerprint")
    ratios = times.append_column("slowdown", pc.divide(times["time_ms_min"], times["time_ms_min_min"]))
    listed = ratios.group_by("config").aggregate([("slowdown", "list")]).to_pydict()
    failed = trials.filter(~pc.field("status").isin(["ok", "pruned"])).group_by("config")
    counted = failed.aggregate([("fingerprint", "count_distinct")]).to_pydict()
    return (
        dict(zip(listed["config"], listed["slowdown_list"], strict=True)),
        dict(zip(counted["config"], counted["fingerprint_count_distinct"], strict=True)),
    )


def _chart(studies: list[StudyResult], varying: list[str], winners: list[str]) -> str:
    """A size is the product of the numbers that vary. Without any, it is the work, or else the problem's position."""
    bests = [study.best for study in studies if study.best]
    numbers = [name for name in varying if all(_is_size(study.problem[name]) for study in studies)]
    rate = next((name for name in bests[0].rates if all(best.rates.get(name) for best in bests)), None)
    if numbers:
        title = " × ".join(numbers)
        sizes = [math.prod(float(study.problem[name]) for name in numbers) for study in studies]
    elif rate:
        title = rate.removesuffix("_per_s")
        sizes = [best.rates[rate] * best.time_ms / 1e3 for best in bests]
    else:
        title = "Position in the list"
        sizes = list(map(float, range(1, len(studies) + 1)))
    speeds = [best.rates[rate] if rate else best.time_ms for best in bests]
    groups = [winners.index(to_json(best.config)) for best in bests]
    return charts.across_sizes(sizes, speeds, groups, title, rate)


def _is_size(value: Any) -> bool:
    return type(value) in (int, float) and value > 0
