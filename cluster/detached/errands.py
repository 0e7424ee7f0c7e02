"""Asks a cluster's head what only a process there can tell, by having Ray run a short one."""

import contextlib
import json
import secrets
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

from pydantic import TypeAdapter

from tunefleet.cluster.addresses import without_token
from tunefleet.cluster.detached.job_rows import Held
from tunefleet.cluster.detached.jobs_api import JobsApi, Submission, UnreachableError
from tunefleet.cluster.detached.log_feed import Message, read_feed
from tunefleet.cluster.pool.transport import Unusable
from tunefleet.core.errors import InputError, TuneError
from tunefleet.devices.device import Node
from tunefleet.storage.jobs import user_name

_POLL_S = 0.3
_LONGEST_S = 600.0
_RAY_STATES = {"PENDING": "running", "SUCCEEDED": "finished", "STOPPED": "cancelled"}


class Listed(NamedTuple):
    """A job that a cluster knows, with its latest run."""

    job: str
    run: str
    workload: str
    owner: str
    state: str
    started_at: str
    elapsed_s: float
    shared_store: str = ""
    tags: str = "{}"
    """Its labels and commit, as JSON."""


def await_message(kind: str, ending: Callable[[], str | None], log: Callable[[], str]) -> list[Message]:
    """Return a detached process's messages once one is of this kind, or raise what it says instead.

    `ending` says how the process has ended, if it has, and `log` returns its output so far.
    """
    while True:
        ended = ending()
        so_far = read_feed(log())
        for message in so_far.messages:
            if message.kind == kind:
                return so_far.messages
            if message.kind == "refused":
                raise InputError(message.content.decode())
            if message.kind == "failed":
                raise TuneError(message.content.decode())
        if ended:
            last_words = so_far.printed[-10:] or [ended]
            lines = ["the job could not start:", *last_words]
            if "No module named" in "".join(so_far.printed):
                lines.append("The `python` on the head's PATH needs the same tunefleet as this machine.")
            raise TuneError(without_token("\n".join(lines)))
        time.sleep(_POLL_S)


def _ask(api: JobsApi, errand: str, *arguments: str) -> list[Message]:
    """Return the messages of one of `main`'s errands. The last is of the kind `done`."""
    name = f"tunefleet-{errand}-{secrets.token_hex(4)}"
    api.submit(name, [errand, *arguments], package=None, metadata={})
    deadline = time.monotonic() + _LONGEST_S
    while not (ending := api.ending(name)):
        if time.monotonic() > deadline:
            api.stop(name)
            raise UnreachableError(f"the head of the cluster at {api.url} has not answered in {_LONGEST_S:g} s")
        time.sleep(_POLL_S)
    try:
        return await_message("done", lambda: ending, lambda: api.log(name))
    finally:
        with contextlib.suppress(TuneError):
            api.delete(name)


def survey_cluster(api: JobsApi) -> tuple[list[Node], list[Unusable]]:
    api.check()
    answer = _ask(api, "devices")[-1].content
    return TypeAdapter(tuple[list[Node], list[Unusable]]).validate_python(json.loads(answer))


def fetch(api: JobsApi, job: str, held: dict[str, Held], with_files: bool) -> list[Message]:
    """Return what the head's store has of a job, beyond what is `held`."""
    return _ask(api, "fetch", job, json.dumps(held), json.dumps(user_name() if with_files else None))


def cluster_jobs(api: JobsApi) -> dict[str, Listed]:
    """Return, by id, the jobs that Ray has been given, and those that earlier heads have left."""
    api.check()
    kept = [Listed(**fields) for fields in json.loads(_ask(api, "jobs")[-1].content)]
    jobs = {submission.job: _as_listed(submission) for submission in api.submissions()}
    return jobs | {listed.job: listed for listed in kept}


def _as_listed(submission: Submission) -> Listed:
    began = _moment_or_now(submission.start_ms)
    ended = _moment_or_now(submission.end_ms)
    return Listed(
        job=submission.job,
        run=submission.run,
        workload=submission.workload,
        owner=submission.owner,
        state=_RAY_STATES.get(submission.status, submission.status.lower()),
        started_at=began.isoformat(),
        elapsed_s=(ended - began).total_seconds(),
        shared_store=submission.shared_store,
        tags=submission.tags,
    )


def _moment_or_now(since_epoch_ms: int | None) -> datetime:
    if not since_epoch_ms:
        return datetime.now(UTC)
    return datetime.fromtimestamp(since_epoch_ms / 1e3, UTC)
