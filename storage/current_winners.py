"""The winners that stand for every workload in a store, as one table."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

from tunefleet.core.errors import InputError
from tunefleet.storage.jobs import JobRecord, read_jobs
from tunefleet.storage.named_workloads import as_it_is_now, latest_of_each_file
from tunefleet.storage.origins import IsHere
from tunefleet.storage.schemas import SCHEMAS
from tunefleet.storage.standing import Standing
from tunefleet.storage.store import Row, Store

SCHEMA = SCHEMAS["winners"].append(pa.field("cache", pa.string()))


def current_winners(store: Store, is_here: Callable[[str], IsHere]) -> Any:
    """Return what lookups give as exact, for each workload file as it is now. One that cannot be read has none.

    `is_here` gets a language, and returns the test for this machine's device classes in it.
    """
    by_study: dict[str, Row] = {}
    for record in _latest_jobs(store):
        with contextlib.suppress(InputError):
            workload = as_it_is_now(store, record)
            for cache in ("warm", "cold"):
                standing = Standing(store, workload, is_here(workload.kernel.language), cache)
                for won in standing.winners():
                    by_study[won.row["study"]] = won.row | {"device_class": won.device_class, "cache": cache}
                standing.require_intact()
    return pa.Table.from_pylist(list(by_study.values()), SCHEMA)


def _latest_jobs(store: Store) -> Iterator[JobRecord]:
    """Yield one job for each workload file."""
    by_name: dict[str, list[JobRecord]] = {}
    for record in read_jobs(store):
        by_name.setdefault(record.workload, []).append(record)
    for jobs in by_name.values():
        yield from latest_of_each_file(jobs)
