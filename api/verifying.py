"""Runs a lookup's choices on this machine before one is offered."""

from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from tunefleet.devices.requests import TimeLimits
from tunefleet.devices.single import SingleWorker
from tunefleet.inspection import local_device
from tunefleet.reports.choices import Choice
from tunefleet.reports.winners import VERIFY_FILES, Won
from tunefleet.search.axes import format_config
from tunefleet.search.errors import StoreError, TuneError
from tunefleet.search.trials import Phase, Result, Trial
from tunefleet.storage.jobs import now
from tunefleet.storage.rows import identity_of, trial_row
from tunefleet.storage.store import Store
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.model import Workload
from tunefleet.workloads.spaces import build_space, default_config

_MOST_ATTEMPTS = 100


def first_correct(store: Store, workload: Workload, choices: Iterator[Choice], winners: list[Won]) -> Choice:
    """Return the first that is correct here. Those that are not are stored, so that no later lookup offers them."""
    first, rejected = next(choices), list[dict[str, Any]]()
    wishes = [first.device] if first.device_class and first.source != "portable" else []
    cores = [each.facts.compute_units for each in winners if wishes and each.row["device_class"] == first.device_class]
    device = local_device(workload, wishes, next(iter(cores), 1))
    instance = Instance(workload, first.problem, device.facts)
    default, _ = default_config(instance, build_space(instance))

    def remember(choice: Choice, result: Result) -> None:
        name = f"{VERIFY_FILES}{now():%Y%m%d-%H%M%S-%f}"
        identity = identity_of(
            job=name,
            study=name,
            workload=workload.name,
            fingerprint=instance.fingerprint(device.driver, default),
            device=device.facts.name,
            device_class=device.device_class,
            problem=instance.problem,
        )
        trial = Trial(0, Phase.VERIFY, choice.config, Result(result.status, result.message))
        with suppress(StoreError):  # An application's store may be read-only.
            store.write_rows("trials", name, [trial_row(identity, trial, workload.check.verified)])

    with closing(SingleWorker(device, TimeLimits(), lambda text: None)) as worker:
        for choice in islice(chain([first], choices), _MOST_ATTEMPTS):
            if (result := worker.evaluate(instance, choice.config, default, 0, timed=False)).ok:
                return replace(choice, verified=True, rejected=rejected)
            rejected.append({"config": choice.config, "status": str(result.status), "message": result.message})
            remember(choice, result)
    problem, last = format_config(first.problem), rejected[-1]["message"]
    raise TuneError(f"none of {len(rejected)} configs is correct for {problem}. The last: {last}")
