"""The process that runs a job that was handed over: detached on this machine, or on a cluster's head.

    runner VERSION devices
    runner VERSION (local | shared | mirrored) STORE RECORD_FILE

It answers with a feed on stdout.
"""

import json
import os
import signal
import sys
import traceback
from contextlib import closing
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tunefleet.cluster.addresses import without_token
from tunefleet.cluster.detached.log_feed import Feed, decode
from tunefleet.cluster.job.job import Job
from tunefleet.cluster.pool.transport import survey
from tunefleet.cluster.ray.transport import RayTransport
from tunefleet.cluster.settings import Settings
from tunefleet.core.errors import Cancelled, InputError, TuneError
from tunefleet.storage.jobs import job_records
from tunefleet.storage.kept_workloads import settings_of, workload_of
from tunefleet.storage.store import Store
from tunefleet.workloads.languages import all_languages


def _cancel(*_: object) -> None:
    for each in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(each, signal.SIG_IGN)
    raise Cancelled


def _run_job(feed: Feed, mode: str, location: str, record_file: str) -> None:
    (record,) = job_records(decode(Path(record_file).read_bytes()).to_pylist())
    del record.extra["host"]
    store, started = Store(location), False
    settings = Settings(**settings_of(store, record))

    def tap(table: str, rows: Any) -> None:
        nonlocal started
        if mode == "mirrored":
            feed.rows(table, rows)
        if not started:
            started = bool(feed.say("started"))

    settings = settings if mode == "local" else replace(settings, address="auto")
    Job(workload_of(store, record), settings, store, record, tap=tap).run()


def _list_nodes(feed: Feed) -> None:
    with closing(RayTransport([each.name for each in all_languages()], "auto")) as transport:
        feed.say("nodes", json.dumps([list(map(asdict, each)) for each in survey(transport)]).encode())


def main() -> int:
    feed = Feed(os.dup(1))
    os.dup2(2, 1)
    signal.signal(signal.SIGTERM, _cancel)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # As `nohup` leaves it.
        signal.signal(signal.SIGHUP, _cancel)
    wanted, mode, *arguments = sys.argv[1:]
    try:
        if wanted != version("tunefleet"):
            raise InputError(f"the cluster has tunefleet {version('tunefleet')}, and this machine has {wanted}")
        if mode == "devices":
            _list_nodes(feed)
        else:
            _run_job(feed, mode, *arguments)
    except Cancelled:
        return 130
    except Exception as error:
        text = str(error) if isinstance(error, TuneError) else traceback.format_exc()
        feed.say("refused" if isinstance(error, InputError) else "failed", without_token(text).encode(errors="replace"))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
