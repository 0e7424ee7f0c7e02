"""The report's part on one study's search: its front, its charts, and the table of its best configs."""

import json
from collections import Counter
from itertools import combinations, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tunefleet.core.values import Array
from tunefleet.reports.details import Details, is_twin
from tunefleet.reports.export.wide_table import typed_columns
from tunefleet.reports.judging import Judges
from tunefleet.reports.page import charts
from tunefleet.reports.page.effects import best_of_pairs, effects
from tunefleet.reports.page.ranked import Ranked
from tunefleet.reports.summary import StudyResult
from tunefleet.reports.units import beside_time, metric_names
from tunefleet.search.objectives import TIME, Metrics, Objective
from tunefleet.storage.extras import StudyRecord
from tunefleet.storage.hindsight import Hindsight
from tunefleet.storage.schemas import RATES, to_json
from tunefleet.storage.store import Row, Store

JUDGED = ["job", "study", "fingerprint", "device_class", "problem", "config", "status"]
"""The columns that `Hindsight` needs."""
MEASURED = ["time_ms", *RATES, "compile_ms", "finished_at", "extra"]
_MOST_ROWS = 200
_MOST_EFFECTS = 4
_MOST_PAIRS = 6


def finished_s(trials: Any) -> Array:
    microseconds = pc.cast(trials["finished_at"], "int64").to_numpy()
    return np.asarray(microseconds / 1e6)


class SearchSection:
    """`trials` are the whole job's. If the objective `is_own`, it is the one that the job's final went by."""

    def __init__(self, store: Store, trials: Any, objective: Objective, judges: Judges, is_own: bool) -> None:
        self._store = store
        self._trials = trials.select([*JUDGED, *MEASURED, "phase"])
        self._objective = objective
        self._goal = objective.goals[0]
        self._judges = judges
        self._is_own = is_own

    def of(self, study: StudyResult, stored: StudyRecord) -> dict[str, Any]:
        is_searched = (pc.field("study") == study.study) & (pc.field("phase") == "search")
        timed = self._ranked(study, self._trials.filter(is_searched & pc.field("time_ms").is_valid()))
        known = timed
        if study.reused:  # The trials that it built on belong to its picture of the space.
            known = self._ranked(study, self._all_correct_configs(stored))
        count = known.trials.num_rows
        section = {"study": study, "earlier": count - timed.trials.num_rows, "known": count, "rows": []}
        if not count:
            return section
        parameters = typed_columns(known.trials["config"])
        in_order = {name: parameters[name] for name in stored.order if name in parameters}
        default = self._default_metrics(study, stored, known)
        return section | {
            "names": [name for name, column in in_order.items() if pc.count_distinct(column).as_py() > 1],
            "front": self._front(study, known, default),
            "progress": self._progress(timed, default),
            **self._charts(known, in_order, default),
            **self._table(known),
        }

    def _ranked(self, study: StudyResult, trials: Any) -> Ranked:
        corrected = Hindsight(self._store, study.workload).corrected(trials)
        return Ranked.of(corrected.filter(pc.field("status") == "ok"), self._objective, self._judges)

    def _all_correct_configs(self, study: StudyRecord) -> Any:
        """Return a row for each, from any job that has the study's fingerprint: its fastest, or else its latest."""
        wanted = {"fingerprint": study.fingerprint, "device_class": study.device_class}
        trials = self._store.read("trials", [*JUDGED, *MEASURED], phase="search", status="ok", **wanted)
        # A later trial may have a metric for whose sake it was made.
        trials = trials.sort_by("time_ms" if self._objective.is_plain else [("finished_at", "descending")])
        numbered = pa.table({"config": trials["config"], "row": np.arange(trials.num_rows)})
        return trials.take(numbered.group_by("config", use_threads=False).aggregate([("row", "min")])["row_min"])

    def _default_metrics(self, study: StudyResult, stored: StudyRecord, known: Ranked) -> Metrics:
        if self._objective.is_plain and stored.default_time_ms:
            return {TIME: stored.default_time_ms}
        if self._is_own and study.best and study.best.default_metrics:
            return study.best.default_metrics
        position = pc.index(known.trials["config"], to_json(study.default)).as_py()
        return known.outcome(position).metrics if position >= 0 else {}

    def _progress(self, timed: Ranked, default: Metrics) -> str | None:
        has_value = np.isfinite(timed.values[:, 0])
        if not has_value.any():
            return None
        seconds = finished_s(timed.trials)
        seconds = (seconds - seconds.min())[has_value]
        values = timed.values[has_value, 0]
        return charts.best_so_far(seconds, values, timed.may_win[has_value], default.get(self._goal.metric), self._goal)

    def _charts(self, known: Ranked, parameters: dict[str, Any], default: Metrics) -> dict[str, Any]:
        """They show the first goal's metric, of the configs that have it."""
        goal = self._goal
        has_value = np.isfinite(known.values[:, 0])
        values = known.values[has_value, 0]
        lacking = {"lacking": len(has_value) - len(values)}
        if not len(values):
            return lacking | {"spread": None, "effects": []}
        mask = pa.array(has_value)
        found = effects({name: column.filter(mask) for name, column in parameters.items()}, values, goal)
        heat_map = None
        if len(found) > 1:
            strongest, second = found[:2]
            heat_map = charts.heat_map(second, strongest, best_of_pairs(second, strongest, values, goal), goal)
        return lacking | {
            "spread": charts.spread(values, default.get(goal.metric), goal),
            "effects": found,
            "effect_charts": [charts.effect_of(effect, goal) for effect in found[:_MOST_EFFECTS]],
            "heat_map": heat_map,
        }

    def _table(self, known: Ranked) -> dict[str, Any]:
        has_original = is_twin(known.trials)
        extras = known.trials["extra"].filter(has_original).to_pylist()
        twins = Counter(to_json(Details.of(extra).twin_of) for extra in extras)
        order = known.order()
        if self._objective.is_plain:  # Under another objective, a twin may differ from its original in a formula.
            order = order[~has_original.to_numpy()[order]]
        rows = []
        for row in known.trials.drop_columns("finished_at").take(order[:_MOST_ROWS]).to_pylist():
            outcome = self._judges.outcome(row)
            judged = {"metrics": outcome.metrics, "unmet": outcome.unmet, "twins": twins[row["config"]]}
            rows.append(row | vars(Details.of(row["extra"])) | judged | {"config": json.loads(row["config"])})
        goals = [goal.metric for goal in self._objective.goals]
        others = metric_names(beside_time(row["metrics"]) for row in rows)
        return {
            "twins": twins.total(),
            "rows": rows,
            "leading_metrics": list(dict.fromkeys([*goals, TIME])),
            "other_metrics": [name for name in others if name not in goals],
            "has_throttling": any(row["throttle_reasons"] for row in rows),
            "has_unmet": any(row["unmet"] for row in rows),
        }

    def _front(self, study: StudyResult, known: Ranked, default: Metrics) -> dict[str, Any] | None:
        """Where no final has measured this objective's front, it is the search's."""
        goals = self._objective.goals
        if len(goals) < 2:
            return None
        is_final = self._is_own and bool(study.front)
        entries = study.front if is_final else [_entry(known, position) for position in known.front(_MOST_ROWS)]
        if not entries:
            return None
        on_front = _points([entry["metrics"] for entry in entries], self._objective)
        of_default = _points([default], self._objective)
        plots = []
        for pair in map(list, islice(combinations(range(len(goals)), 2), _MOST_PAIRS)):
            is_whole = np.isfinite(known.values[:, pair]).all(axis=1)
            plots.append(
                charts.front(
                    (goals[pair[0]], goals[pair[1]]),
                    on_front[:, pair],
                    known.values[is_whole][:, pair],
                    known.may_win[is_whole],
                    of_default[np.isfinite(of_default[:, pair]).all(axis=1)][:, pair],
                    has_steps=len(goals) == 2,
                )
            )
        return {"entries": entries, "is_final": is_final, "charts": plots}


def _entry(known: Ranked, position: int) -> Row:
    config = json.loads(known.trials["config"][position].as_py())
    return {"config": config, "metrics": known.outcome(position).metrics}


def _points(metrics: list[Metrics], objective: Objective) -> Array:
    return np.array([[each.get(goal.metric, np.nan) for goal in objective.goals] for each in metrics], float)
