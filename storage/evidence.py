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
from tunefleet.storage.store import Row, Store, oldest_first
from tunefleet.workloads.instance import edge_problems
from tunefleet.workloads.model import Workload

COLUMNS = ["job", "study", "fingerprint", "device_class", "problem", "config", "phase", "status", "message", "extra"]
COLUMNS += ["verified", "time_ms", "finished_at"]
"""What must be known of a trial to judge it."""


class Evidence:
    """Configs and problems are given as their JSON text, and device classes in their plain spelling."""

    def __init__(self, store: Store, workload: Workload, origins: Origins) -> None:
        self._store = store
        self._workload = workload
        self._origins = origins
        self._trials: dict[str, dict[str, list[Row]]] = {}
        """By config, and by the problem on which the result was found. The oldest come first."""
        self._edges: dict[str, set[str]] = {}

    def read(self, configs: Iterable[str]) -> None:
        """Read in one pass the trials of all the configs that will be asked about."""
        unread = sorted(set(configs) - self._trials.keys())
        if not unread:
            return
        rows = remembered_rows(self._store, "trials", COLUMNS, workload=self._workload.name, config=unread)
        self._trials |= {config: {} for config in unread}
        for row in oldest_first(rows):
            by_problem = self._trials[row["config"]]
            by_problem.setdefault(problem_of(row), []).append(row)

    def trials(self, config: str, problem: str) -> list[Row]:
        self.read([config])
        return self._trials[config].get(problem, [])

    def fault(self, config: str, problem: str | None, device_class: str) -> Row | None:
        """Return a row that shows the config to fail on this problem or its edge sizes; with None, on any problem.

        What was wrong once stays so, unless it may rest on a file that was not noted. Any other failure stands until
        the config passes a final or a lookup's check.
        """
        failures: dict[str, Row] = {}
        for row in self._trials_with_edges(config, problem):
            is_same_class = plain_class(row["device_class"]) == device_class
            is_own_failure = row["status"] in FAULTS and not is_the_machines(row)
            if is_own_failure and self._may_apply(row, device_class):
                if is_wrong(row) and self._origins.is_sure(row):
                    return row
                if is_same_class:
                    failures[problem_of(row)] = row
            elif failures and is_same_class and _is_full_pass(row) and self._applies(row, device_class):
                for passed in [row["problem"], *self._edges_checked_by(row)]:
                    failures.pop(passed, None)
        return next(iter(failures.values()), None)

    def _trials_with_edges(self, config: str, problem: str | None) -> list[Row]:
        """Return a config's trials on this problem and its edge sizes, or on all problems, oldest first."""
        self.read([config])
        by_problem = self._trials[config]
        others = by_problem.keys() - {problem}
        if not problem:
            problems = list(others)
        elif others:
            problems = [problem, *(others & self.edges_of(problem))]
        else:  # This saves working out the edge sizes.
            problems = [problem]
        return oldest_first(row for tried_on in problems for row in by_problem.get(tried_on, ()))

    def wrong_configs(self, problem: str, device_class: str) -> set[str]:
        """Return all that have been seen wrong on this problem or its edge sizes."""
        if not self._wrong:
            return set()
        configs = set()
        for tried_on in [problem, *self.edges_of(problem)]:
            for row in self._wrong[tried_on]:
                if self._applies(row, device_class):
                    configs.add(row["config"])
        return configs

    @cached_property
    def _wrong(self) -> dict[str, list[Row]]:
        by_problem = defaultdict(list)
        statuses = [*WRONG, Status.CRASHED]
        for row in self._store.rows("trials", COLUMNS, workload=self._workload.name, status=statuses):
            if is_wrong(row):
                by_problem[problem_of(row)].append(row)
        return by_problem

    def _may_apply(self, row: Row, device_class: str) -> bool:
        """Whether the row is of such a device, and of the files as they are, as far as those were noted."""
        is_alike = family_of(row["device_class"]) == family_of(device_class)
        return is_alike and self._origins.is_current(row)

    def _applies(self, row: Row, device_class: str) -> bool:
        return self._may_apply(row, device_class) and self._origins.is_sure(row)

    def last_check(self, config: str, problem: str, device_class: str, brief: bool = False) -> Row | None:
        """Return the latest lookup's row that still holds. With `brief`, one from a header's spread counts too."""
        for row in reversed(self.trials(config, problem)):
            if row["phase"] != Phase.VERIFY or row["problem"] != problem or row["device_class"] != device_class:
                continue
            is_current = self._origins.of(row) is not None and self._origins.is_current(row)
            if not is_current or is_the_machines(row):
                continue
            if brief or (not _is_brief(row) and self.covers_edges(row)):
                return row
        return None

    def has_passed(self, config: str, problem: str, device_class: str, brief: bool = False) -> bool:
        row = self.last_check(config, problem, device_class, brief)
        return row is not None and row["status"] == Status.OK

    def covers_edges(self, row: Row) -> bool:
        """Whether a winner or a lookup's row was checked on all the edge sizes that the workload has now."""
        origin = self._origins.of(row)
        sizes = list(self._workload.edge_sizes)
        if not sizes or (origin and origin.edge_sizes == sizes):
            return True
        return self.edges_of(row["problem"]) <= self._edges_checked_by(row)

    def edges_of(self, problem: str) -> set[str]:
        if problem not in self._edges:
            self._edges[problem] = self._expand(problem, list(self._workload.edge_sizes))
        return self._edges[problem]

    def _edges_checked_by(self, row: Row) -> set[str]:
        origin = self._origins.of(row)
        if origin is None:
            return set()
        return self._expand(row["problem"], origin.edge_sizes)

    def _expand(self, problem: str, sizes: list[Any]) -> set[str]:
        try:
            return set(map(to_json, edge_problems(self._workload, json.loads(problem), sizes)))
        except (InputError, ValueError):  # The problem has other names than the workload's now.
            return set()

    def dispute(self, device_class: str, problem: str | None = None) -> Row | None:
        """Return a row which says that the default config, the only judge of the others, has been outvoted."""
        for row in self._disputes:
            if problem in (None, row["problem"]) and self._applies(row, device_class):
                return row
        return None

    @cached_property
    def _disputes(self) -> list[Row]:
        if not self._workload.unreferenced:
            return []
        wanted = {"workload": self._workload.name, "status": str(Status.WRONG_RESULT)}
        disputes = []
        uncounted_by_study: dict[str, list[Row]] = defaultdict(list)
        for row in remembered_rows(self._store, "trials", COLUMNS, **wanted):
            if '"outvoted"' in row["extra"]:
                disputes.append(row)
            elif row["phase"] == Phase.SEARCH and '"sketches"' not in row["extra"] and sketches_of(row):
                uncounted_by_study[row["study"]].append(row)
        for against in uncounted_by_study.values():
            if len(against) < 2:
                continue
            if objection := self._count_votes(against):
                disputes.append(against[0] | {"message": objection})
        return disputes

    def _count_votes(self, against: list[Row]) -> str | None:
        """Return any objection to a study's default config. A job that stored no sketches has counted no votes."""
        study = against[0]["study"]
        passed = remembered_rows(self._store, "trials", ["config"], study=study, phase="search", status="ok")
        dissent = Dissent()
        for _ in passed[1:]:  # One of them is the default config.
            dissent.add(Status.OK, None)
        for row in against:
            dissent.add(Status.WRONG_RESULT, sketches_of(row))
        return dissent.objection()


def _is_brief(row: Row) -> bool:
    return bool(json.loads(row["extra"]).get("brief"))


def _is_full_pass(row: Row) -> bool:
    return row["status"] == Status.OK and row["phase"] in (Phase.FINAL, Phase.VERIFY) and not _is_brief(row)
