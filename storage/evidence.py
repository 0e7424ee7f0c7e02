"""What stored trials show about a config's correctness, for a workload as it is."""

import json
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from tunefleet.core.errors import InputError
from tunefleet.core.results import WRONG, Phase, Status
from tunefleet.search.ranking.dissent import Dissent
from tunefleet.storage.device_classes import family_of, plain_class
from tunefleet.storage.faults import FAULTS, is_the_machines, is_wrong, problem_of, sketches_of
from tunefleet.storage.origins import Origins
from tunefleet.storage.remembered import remembered_rows
from tunefleet.storage.schemas import to_json
from tunefleet.storage.store import Row, Store
from tunefleet.workloads.instance import edge_problems
from tunefleet.workloads.model import Workload

COLUMNS = ["job", "study", "fingerprint", "device_class", "problem", "config", "phase", "status", "message", "extra"]
COLUMNS += ["verified", "time_ms", "finished_at"]
"""What must be known of a trial to judge it."""


class Evidence:
    """Configs and problems are given as their JSON text, and device classes in their plain spelling."""

    def __init__(self, store: Store, workload: Workload, origins: Origins) -> None:
        self._store, self._workload, self._origins = store, workload, origins
        self._trials: dict[str, dict[str, list[Row]]] = {}
        """By config, and by the problem on which the result was found. The oldest come first."""
        self._edges: dict[str, set[str]] = {}

    def read(self, configs: Iterable[str]) -> None:
        """Read in one pass the trials of all the configs that will be asked about."""
        if unread := sorted(set(configs) - self._trials.keys()):
            rows = remembered_rows(self._store, "trials", COLUMNS, workload=self._workload.name, config=unread)
            self._trials |= {config: {} for config in unread}
            for row in sorted(rows, key=lambda row: row["finished_at"]):
                self._trials[row["config"]].setdefault(problem_of(row), []).append(row)

    def trials(self, config: str, problem: str) -> list[Row]:
        self.read([config])
        return self._trials[config].get(problem, [])

    def fault(self, config: str, problem: str | None, device_class: str) -> Row | None:
        """Return a row that shows the config to fail on this problem or its edge sizes; with None, on any problem.

        What was wrong once stays so, unless it may rest on a file that was not noted. Any other failure stands until
        the config passes a final or a lookup's check.
        """
        self.read([config])
        by_problem = self._trials[config]
        others = by_problem.keys() - {problem}
        problems = [problem, *(others & self.edges_of(problem) if others else ())] if problem else others
        rows = sorted(
            (row for each in problems for row in by_problem.get(each, ())), key=lambda row: row["finished_at"]
        )
        failures: dict[str, Row] = {}
        for row in rows:
            is_same_class = plain_class(row["device_class"]) == device_class
            if row["status"] in FAULTS and not is_the_machines(row) and self._counts(row, device_class, if_unsure=True):
                if is_wrong(row) and self._origins.is_sure(row):
                    return row
                failures |= {problem_of(row): row} if is_same_class else {}
            elif failures and is_same_class and _is_full_pass(row) and self._counts(row, device_class):
                for each in [row["problem"], *self._edges_checked_by(row)]:
                    failures.pop(each, None)
        return next(iter(failures.values()), None)

    def wrong_configs(self, problem: str, device_class: str) -> set[str]:
        """Return all that have been seen wrong on this problem or its edge sizes."""
        problems = [problem, *self.edges_of(problem)] if self._wrong else []
        return {row["config"] for each in problems for row in self._wrong[each] if self._counts(row, device_class)}

    @cached_property
    def _wrong(self) -> dict[str, list[Row]]:
        by_problem = defaultdict(list)
        statuses = [*WRONG, Status.CRASHED]
        for row in self._store.rows("trials", COLUMNS, workload=self._workload.name, status=statuses):
            if is_wrong(row):
                by_problem[problem_of(row)].append(row)
        return by_problem

    def _counts(self, row: Row, device_class: str, if_unsure: bool = False) -> bool:
        is_alike = family_of(row["device_class"]) == family_of(device_class)
        return is_alike and self._origins.is_current(row) and (if_unsure or self._origins.is_sure(row))

    def last_check(self, config: str, problem: str, device_class: str, brief: bool = False) -> Row | None:
        """Return the latest lookup's row that still holds. With `brief`, one from a header's spread counts too."""
        for row in reversed(self.trials(config, problem)):
            is_same = (row["phase"], row["problem"], row["device_class"]) == (Phase.VERIFY, problem, device_class)
            if not (is_same and self._origins.of(row) and self._origins.is_current(row)) or is_the_machines(row):
                continue
            if brief or (not _is_brief(row) and self.covers_edges(row)):
                return row
        return None

    def has_passed(self, config: str, problem: str, device_class: str, brief: bool = False) -> bool:
        row = self.last_check(config, problem, device_class, brief)
        return bool(row and row["status"] == Status.OK)

    def covers_edges(self, row: Row) -> bool:
        """Whether a winner or a lookup's row was checked on all the edge sizes that the workload has now."""
        origin, sizes = self._origins.of(row), list(self._workload.edge_sizes)
        if not sizes or (origin and origin.edge_sizes == sizes):
            return True
        return self.edges_of(row["problem"]) <= self._edges_checked_by(row)

    def edges_of(self, problem: str) -> set[str]:
        if problem not in self._edges:
            self._edges[problem] = self._expand(problem, list(self._workload.edge_sizes))
        return self._edges[problem]

    def _edges_checked_by(self, row: Row) -> set[str]:
        return self._expand(row["problem"], origin.edge_sizes if (origin := self._origins.of(row)) else [])

    def _expand(self, problem: str, sizes: list[Any]) -> set[str]:
        try:
            return set(map(to_json, edge_problems(self._workload, json.loads(problem), sizes)))
        except (InputError, ValueError):  # The problem has other names than the workload's now.
            return set()

    def dispute(self, device_class: str, problem: str | None = None) -> Row | None:
        """Return a row which says that the default config, the only judge of the others, has been outvoted."""
        found = (row for row in self._disputes if problem in (None, row["problem"]))
        return next((row for row in found if self._counts(row, device_class)), None)

    @cached_property
    def _disputes(self) -> list[Row]:
        if not self._workload.unreferenced:
            return []
        wanted = {"workload": self._workload.name, "status": str(Status.WRONG_RESULT)}
        disputes, uncounted = [], defaultdict[str, list[Row]](list)
        for row in remembered_rows(self._store, "trials", COLUMNS, **wanted):
            if '"outvoted"' in row["extra"]:
                disputes.append(row)
            elif row["phase"] == Phase.SEARCH and '"sketches"' not in row["extra"] and sketches_of(row):
                uncounted[row["study"]].append(row)
        counted = (self._count_votes(rows) for rows in uncounted.values() if len(rows) > 1)
        return disputes + [each for each in counted if each]

    def _count_votes(self, against: list[Row]) -> Row | None:
        """A job that stored no sketches has counted no votes either."""
        dissent, study = Dissent(), against[0]["study"]
        passed = remembered_rows(self._store, "trials", ["config"], study=study, phase="search", status="ok")
        for _ in passed[1:]:  # One of them is the default config.
            dissent.add(Status.OK, None)
        for row in against:
            dissent.add(Status.WRONG_RESULT, sketches_of(row))
        return against[0] | {"message": objection} if (objection := dissent.objection()) else None


def _is_brief(row: Row) -> bool:
    return bool(json.loads(row["extra"]).get("brief"))


def _is_full_pass(row: Row) -> bool:
    return row["status"] == Status.OK and row["phase"] in (Phase.FINAL, Phase.VERIFY) and not _is_brief(row)
