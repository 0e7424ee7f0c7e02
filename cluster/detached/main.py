"""The process that runs a job that was handed over: detached on this machine, or on a cluster's head.

    main VERSION devices
    main VERSION (local | shared | mirrored) STORE RECORD_FILE

It answers with a feed on stdout.
"""

import json
import os
import platform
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
from tunefleet.storage.jobs import job_record
from tunefleet.storage.kept_workloads import settings_of, workload_of
from tunefleet.storage.store import Store
from tunefleet.workloads.languages import all_languages


def _cancel(*_: object) -> None:
    # A second signal must not cut the job's ending short.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    raise Cancelled


def _run_job(feed: Feed, mode: str, location: str, record_file: str) -> None:
    (row,) = decode(Path(record_file).read_bytes()).to_pylist()
    record = job_record(row)
    record.extra.host = platform.node()
    store = Store(location)
    settings = Settings(**settings_of(store, record))
    if mode != "local":
        settings = replace(settings, address="auto")
    has_started = False

    def tap(table: str, rows: Any) -> None:
        nonlocal has_started
        if mode == "mirrored":
            feed.rows(table, rows)
        if not has_started:
            feed.say("started")
            has_started = True

    Job(workload_of(store, record), settings, store, record, tap=tap).run()


def _list_nodes(feed: Feed) -> None:
    languages = [language.name for language in all_languages()]
    with closing(RayTransport(languages, "auto")) as transport:
        feed.say("nodes", json.dumps(survey(transport), default=asdict).encode())


def _report(feed: Feed, error: Exception) -> None:
    kind = "refused" if isinstance(error, InputError) else "failed"
    text = str(error)
    if not isinstance(error, TuneError):  # It is a bug.
        text = traceback.format_exc()
    feed.say(kind, without_token(text).encode(errors="replace"))


def main() -> int:
    feed = Feed(os.dup(1))
    os.dup2(2, 1)  # Whatever else is printed goes to stderr.
    signal.signal(signal.SIGTERM, _cancel)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # As `nohup` leaves it.
        signal.signal(signal.SIGHUP, _cancel)
    senders_version, mode, *arguments = sys.argv[1:]
    try:
        own_version = version("tunefleet")
        if senders_version != own_version:
            raise InputError(f"the cluster has tunefleet {own_version}, and this machine has {senders_version}")
        if mode == "devices":
            _list_nodes(feed)
        else:
            _run_job(feed, mode, *arguments)
    except Cancelled:
        return 130
    except Exception as error:
        _report(feed, error)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
