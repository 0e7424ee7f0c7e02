"""What only its cluster can tell of a run that writes to a shared store, or do to it, while that store is away."""

from dataclasses import replace

from tunefleet.cluster.detached.jobs_api import JobsApi, Submission
from tunefleet.cluster.detached.log_feed import read_feed
from tunefleet.storage.jobs import JobRecord, jobs_like

_LAST_LINES = 50


def as_cluster_tells(silent: JobRecord, cluster: JobsApi, submission: Submission) -> JobRecord:
    """Return a row whose heartbeats have stopped, with the run's true state and with where its unsent rows lie."""
    record = replace(silent)
    if not submission.ending:
        record.state = "running"
        return record.with_notice(f"warning: the head of {cluster.url} cannot reach the store, and keeps the rows")
    if submission.status == "STOPPED":
        record.state = "cancelled"
    for message in read_feed(cluster.tail(submission, _LAST_LINES)).messages:
        if message.kind == "failed":
            record.message = message.content.decode()
    return record


def stop_without_store(job: str, cluster: JobsApi) -> str:
    """Ask the one job that is like `job` to end. Return what to tell of that, or '' if it does not run there."""
    submissions = cluster.submissions()
    meant = jobs_like(list({each.job for each in submissions}), job)
    runs = [each.run for each in submissions if [each.job] == meant and not each.ending]
    for run in runs:
        cluster.stop(run)
    if not runs:
        return ""
    return (
        f"The cluster at {cluster.url} has been asked to end job {meant[0]}. Its head keeps the rows that the store "
        f"lacks, and `tune resume {meant[0]}` sends them."
    )
