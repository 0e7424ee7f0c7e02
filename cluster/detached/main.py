"""The process that runs a job that was handed over: detached on this machine, or on a cluster's head.

    main VERSION (local | shared | followed | detached) STORE RECORD_FILE
    main VERSION (devices | jobs)
    main VERSION fetch JOB HELD USER

A job is `shared` if the head can reach its store. Otherwise STORE is the part of it that was uploaded, and the rows are
sent back. It answers with a feed on stdout.
"""

import json
import os
import platform
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tunefleet.cluster.addresses import without_token
from tunefleet.cluster.detached import head_store
from tunefleet.cluster.detached.job_rows import Held, held_in
from tunefleet.cluster.detached.log_feed import Feed, decode_job
from tunefleet.cluster.detached.turns import turn_on_this_machine
from tunefleet.cluster.job.job import Job
from tunefleet.cluster.pool.transport import survey
from tunefleet.cluster.ray.transport import RayTransport
from tunefleet.cluster.settings import Settings
from tunefleet.core.errors import Cancelled, InputError, TuneError
from tunefleet.storage.jobs import JobRecord, job_record
from tunefleet.storage.kept_workloads import settings_of, workload_of
from tunefleet.storage.store import Store, rows_of
from tunefleet.storage.writer import Tap
from tunefleet.workloads.languages import all_languages


def _cancel(*_: object) -> None:
    # A second signal must not cut the job's ending short.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    raise Cancelled


def _run_job(feed: Feed, mode: str, location: str, record_file: str) -> None:
    record = decode_job(Path(record_file).read_bytes())
    record.extra.host = platform.node()
    store = Store(location)
    if mode != "local":
        Path.cwd().chmod(0o700)  # Ray has unpacked the job's files here.
    if mode == "detached":
        head_store.require_lasting_folder()
    if mode in ("local", "shared"):
        _run(store, record, mode == "local", _once(lambda: feed.say("started")))
    else:
        _run_and_send_back(feed, store, record)


def _run_and_send_back(feed: Feed, uploaded: Store, record: JobRecord) -> None:
    record.extra.mirrored = False  # It is so only in the submitter's store.
    held = held_in(uploaded, record.job)
    with head_store.store_for_run(uploaded, record) as store:

        def begin() -> None:
            feed.say("started")
            head_store.send_rows(feed, store, record.job, held)

        begin_once = _once(begin)

        def send(table: str, rows: Any) -> None:
            begin_once(table, rows)
            if table == "jobs":
                feed.job(job_record(rows_of(rows)[0]))
            else:
                feed.rows(table, rows)

        _run(store, record, False, send)


def _once(action: Callable[[], object]) -> Tap:
    """Return a tap that acts when the job's first row has been written."""
    waiting = [action]

    def tap(table: str, rows: Any) -> None:
        if waiting:
            waiting.pop()()

    return tap


def _run(store: Store, record: JobRecord, is_local: bool, tap: Tap) -> None:
    settings = Settings(**settings_of(store, record))
    if not is_local:
        settings = replace(settings, address="auto")
    with turn_on_this_machine(store, record.job):
        Job(workload_of(store, record), settings, store, record, tap=tap).run()


def _list_nodes(feed: Feed) -> None:
    languages = [language.name for language in all_languages()]
    with closing(RayTransport(languages, "auto")) as transport:
        feed.say("done", json.dumps(survey(transport), default=asdict).encode())


def _fetch(feed: Feed, job: str, held_json: str, user_json: str) -> None:
    held = {table: Held(*numbers) for table, numbers in json.loads(held_json).items()}
    head_store.serve(feed, job, held, json.loads(user_json))
    feed.say("done")


def _carry_out(feed: Feed, senders_version: str, mode: str, *arguments: str) -> None:
    own_version = version("tunefleet")
    # Stores outlast versions, so a head that has been upgraded still serves them.
    if mode == "fetch":
        _fetch(feed, *arguments)
    elif mode == "jobs":
        feed.say("done", json.dumps(head_store.kept_jobs()).encode())
    elif senders_version != own_version:
        raise InputError(f"the cluster has tunefleet {own_version}, and this machine has {senders_version}")
    elif mode == "devices":
        _list_nodes(feed)
    else:
        _run_job(feed, mode, *arguments)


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
    try:
        _carry_out(feed, *sys.argv[1:])
    except Cancelled:
        return 130
    except Exception as error:
        _report(feed, error)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
