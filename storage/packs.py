"""Large files with the rows of many jobs, as `tune compact` and `tune merge` write them."""

import contextlib
import secrets
import threading
from collections.abc import Iterator
from typing import Any

from tunefleet.core.errors import InputError, StoreError
from tunefleet.storage.access import EVERYONE, Readers
from tunefleet.storage.job_locks import lock_job
from tunefleet.storage.jobs import now
from tunefleet.storage.metric_files import complete_metrics
from tunefleet.storage.store import Store

PACK_ROWS = {"trials": 100_000, "winners": 20_000, "jobs": 2000}
PACK = "pack-"
_LOCK = "packing"
_RENEW_S = 4.0
_LAST_TIME = {"trials": "finished_at", "winners": "finished_at", "jobs": "started_at"}


def write_pack(store: Store, table: str, rows: Any, readers: Readers = EVERYONE) -> str:
    """Return its name. The rows are sorted by job, so that a reader can pass over most row groups."""
    rows = rows.sort_by([("job", "ascending"), (_LAST_TIME[table], "ascending")])
    stem = f"{PACK}{now():%Y%m%d}-{secrets.token_hex(6)}"
    store.write(table, stem, rows, readers)
    return store.name_for(table, stem, rows)


@contextlib.contextmanager
def packing(store: Store) -> Iterator[None]:
    """Of two that pack a store at once, each would write the same rows. It first mends what a killed one has left."""
    lock = lock_job(store, _LOCK)
    if lock is None:
        raise InputError(f"another `tune compact` or `tune merge` is at work in {store.location}")
    is_done = threading.Event()

    def renew() -> None:
        while not is_done.wait(_RENEW_S):
            with contextlib.suppress(OSError, StoreError):
                lock.renew()

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        complete_metrics(store, PACK)
        yield
    finally:
        is_done.set()
        renewer.join()
        lock.release()
