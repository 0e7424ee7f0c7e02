"""What stored trials show about a config's correctness, for a workload as it is."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from tunefleet.core.errors import InputError
from tunefleet.core.results import WRONG, Phase, Status
from tunefleet.search.objectives import METER_METRICS, TIME
from tunefleet.search.ranking.dissent import Dissent
from tunefleet.storage.device_classes import family_of, plain_class
from tunefleet.storage.faults import FAULTS, is_the_machines, is_wrong, problem_of, sketches_of
from tunefleet.storage.origins import SINGLE_READS, Origins
from tunefleet.storage.remembered import remembered_rows
from tunefleet.storage.rows import stored_metrics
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
        self._failed_on: dict[str, set[str]] = {}
        """By config, the problems on which it has some row with a fault."""
        self._trials: dict[str, dict[str, list[Row]]] = {}
        """By config, and by the problem on which the result was found. The oldest come first."""
        self._single_reads: dict[tuple[str, str], list[Row]] = {}
        self._disputes: dict[str | None, list[Row]] = {}
        self._edges: dict[str, set[str]] = {}

    def _rows(self, **wanted: str | list[str]) -> list[Row]:
        return oldest_first(remembered_rows(self._store, "trials", COLUMNS, workload=self._workload.name, **wanted))

    def read(self, configs: Iterable[str]) -> None:
        """Read in one pass the faults of all the configs that will be asked about."""
        unread = sorted(set(configs) - self._failed_on.keys())
        if not unread:
            return
        rows = self._rows(config=unread, status=FAULTS)
        self._failed_on |= {config: set() for config in unread}
        for row in rows:
            self._failed_on[row["config"]].add(problem_of(row))

    def _all_trials(self, config: str) -> dict[str, list[Row]]:
        """Those of the other configs that have been named are read along."""
        if config not in self._trials:
            unread = sorted({config, *self._failed_on} - self._trials.keys())
            rows = self._rows(config=unread)
            self._trials |= {each: {} for each in unread}
            for row in rows:
                self._trials[row["config"]].setdefault(problem_of(row), []).append(row)
        return self._trials[config]

    def trials(self, config: str, problem: str) -> list[Row]:
        """Return those of the problem's own studies, without the failures on its edge sizes."""
        key = (config, problem)
        if key not in self._single_reads:
            if config in self._trials or len(self._single_reads) >= SINGLE_READS:
                return [row for row in self._all_trials(config).get(problem, []) if row["problem"] == problem]
            rows = self._rows(config=config, problem=problem)
            self._single_reads[key] = [row for row in rows if problem_of(row) == problem]
        return self._single_reads[key]

    def fault(self, config: str, problem: str | None, device_class: str) -> Row | None:
        """Return a row that shows the config to fail on this problem or its edge sizes; with None, on any problem.

        What was wrong once stays so, unless it may rest on a file that was not noted. Any other failure stands until
        the config passes a final or a lookup's check.
        """
        if not self._may_have_failed(config, problem):
            return None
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

    def _may_have_failed(self, config: str, problem: str | None) -> bool:
        self.read([config])
        failed_on = self._failed_on[config]
        if not failed_on or not problem:
            return bool(failed_on)
        return problem in failed_on or not failed_on.isdisjoint(self.edges_of(problem))

    def _trials_with_edges(self, config: str, problem: str | None) -> list[Row]:
        """Return a config's trials on this problem and its edge sizes, or on all problems, oldest first."""
        by_problem = self._all_trials(config)
        others = by_problem.keys() - {problem}
        if not problem:
            problems = list(others)
        elif others:
            problems = [problem, *(others & self.edges_of(problem))]
        else:  # This saves working out the edge sizes.
            problems = [problem]
        return oldest_first(row for tried_on in problems for row in by_problem.get(tried_on, ()))

    def wrong_configs(self, problems: list[str]) -> Callable[[str, str], set[str]]:
        """Return a function from one of these problems and a class to all that were seen wrong on it or its edges."""
        wanted: dict[str, Any] = {"workload": self._workload.name, "status": [*WRONG, Status.CRASHED]}
        by_problem = defaultdict(list)
        if self._store.outline("trials", **wanted).num_rows:
            tried_on = sorted({*problems, *(edge for problem in problems for edge in self.edges_of(problem))})
            rows = self._store.rows("trials", COLUMNS, **wanted, problem=tried_on)
            # These may have been found on an edge size of any problem.
            rows += self._store.rows("trials", COLUMNS, **wanted, phase=[Phase.FINAL, Phase.VERIFY])
            for row in filter(is_wrong, rows):
                by_problem[problem_of(row)].append(row)

        def wrong_on(problem: str, device_class: str) -> set[str]:
            if not by_problem:
                return set()
            rows = [row for tried_on in [problem, *self.edges_of(problem)] for row in by_problem[tried_on]]
            return {row["config"] for row in rows if self._applies(row, device_class)}

        return wrong_on

    def _may_apply(self, row: Row, device_class: str) -> bool:
        """Whether the row is of such a device, and of the files as they are, as far as those were noted."""
        is_alike = family_of(row["device_class"]) == family_of(device_class)
        return is_alike and self._origins.is_current(row)

    def _applies(self, row: Row, device_class: str) -> bool:
        return self._may_apply(row, device_class) and self._origins.is_sure(row)

    def last_check(self, config: str, problem: str, device_class: str, brief: bool = False) -> Row | None:
        """Return the latest lookup's row that still holds. With `brief`, one from a header's spread counts too."""
        for row in reversed(self.trials(config, problem)):
            if row["phase"] != Phase.VERIFY or row["device_class"] != device_class:
                continue
            is_current = self._origins.of(row) is not None and self._origins.is_current(row)
            if not is_current or is_the_machines(row) or self._lacks_metrics(row):
                continue
            if brief or (not _is_brief(row) and self.covers_edges(row)):
                return row
        return None

    def _lacks_metrics(self, check: Row) -> bool:
        """Whether a pass is from a version that kept no metrics, where a requirement may need them."""
        if check["status"] != Status.OK or not self._workload.objective.requirements or stored_metrics(check):
            return False
        return bool(self._workload.needed_metrics - {TIME, *METER_METRICS})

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
        for row in self._disputes_on(problem):
            if problem in (None, row["problem"]) and self._applies(row, device_class):
                return row
        return None

    def _disputes_on(self, problem: str | None) -> list[Row]:
        """Those on other problems may come too."""
        if not self._workload.unreferenced:
            return []
        if problem not in self._disputes and len(self._disputes) >= SINGLE_READS:
            problem = None
        if problem not in self._disputes:
            wanted = {"problem": problem} if problem else {}
            self._disputes[problem] = self._disputes_in(self._rows(status=str(Status.WRONG_RESULT), **wanted))
        return self._disputes[problem]

    def _disputes_in(self, wrong: list[Row]) -> list[Row]:
        disputes = []
        uncounted_by_study: dict[str, list[Row]] = defaultdict(list)
        once_each = {(row["study"], row["config"], row["phase"]): row for row in wrong}  # A row can lie in two files.
        for row in once_each.values():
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
        study = {name: against[0][name] for name in ("job", "study")} | {"workload": self._workload.name}
        passed = remembered_rows(self._store, "trials", ["config"], **study, phase="search", status="ok")
        dissent = Dissent()
        for _ in range(len({row["config"] for row in passed}) - 1):  # One of them is the default config.
            dissent.add(Status.OK, None)
        for row in against:
            dissent.add(Status.WRONG_RESULT, sketches_of(row))
        return dissent.objection()


def _is_brief(row: Row) -> bool:
    return bool(json.loads(row["extra"]).get("brief"))


def _is_full_pass(row: Row) -> bool:
    return row["status"] == Status.OK and row["phase"] in (Phase.FINAL, Phase.VERIFY) and not _is_brief(row)
