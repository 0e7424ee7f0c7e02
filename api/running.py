"""Running one config for its outputs."""

import json
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np

from tunefleet.core.errors import InputError
from tunefleet.core.files import Location
from tunefleet.core.values import Value, Wanted
from tunefleet.devices.protocol import TimeLimits
from tunefleet.devices.worker.single import SingleWorker
from tunefleet.inspection import local_device, outputs_of
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.model import Workload
from tunefleet.workloads.problems import one_problem
from tunefleet.workloads.readers.load import as_workload


def run(
    workload: Workload | Location,
    config: Mapping[str, Value] | None = None,
    problem: Wanted | None = None,
    *,
    seed: int = 0,
    device: str | None = None,
) -> dict[str, Any]:
    """Launch one config once, and return an array for each output. They are not compared with anything.

    Parameters that `config` leaves out have their defaults. Raises TuneError if it does not build, or does not run
    within its arrays.
    """
    if not isinstance(config, Mapping | None):
        raise InputError(f"config maps names to values, as a choice's `config` does, unlike a {type(config).__name__}")
    loaded = as_workload(workload)
    values = one_problem(loaded, problem or {})
    chosen = local_device(loaded, [device] if device else [], 1)
    given = json.dumps(dict(config), default=np.generic.item) if config else None
    with closing(SingleWorker(chosen, TimeLimits(), lambda text: None)) as worker:
        return outputs_of(worker, Instance(loaded, values, chosen.facts), given, seed)
