"""`tune history`: how a workload's winning times have moved."""

import contextlib
from dataclasses import asdict
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Annotated

from typer import Option

from tunefleet.cli import options
from tunefleet.cli.output import say, say_json, say_table
from tunefleet.cli.values import parse_seconds
from tunefleet.core.errors import InputError
from tunefleet.core.labels import format_labels, parse_labels
from tunefleet.core.values import format_config
from tunefleet.reports.units import beside_time, format_change, format_commit, format_files, format_metrics, format_ms

if TYPE_CHECKING:
    from tunefleet.storage.history import HistoryEntry, Shift


def history(
    workload: options.WorkloadName,
    since: Annotated[str | None, Option(metavar="30d|DATE", help="Only this far back, or from this UTC date.")] = None,
    problem: options.Problem = None,
    label: options.WantedLabels = None,
    store: options.StoreName = None,
    as_json: options.Json = False,
) -> None:
    """Show each finished study's time and commit, and where the time surely changed."""
    import tunefleet
    from tunefleet.workloads.problems import parse_problems

    entries = tunefleet.history(
        workload,
        since=None if since is None else _parse_since(since),
        problem=parse_problems(problem or []),
        labels=parse_labels(label or []),
        store=store,
    )
    if as_json:
        say_json(list(map(asdict, entries)))
    elif entries:
        _show_tables(entries)
        _show_changes(entries)
    else:
        say(f"No finished study of {workload} matches.")


def _parse_since(text: str) -> datetime | timedelta:
    with contextlib.suppress(ValueError):
        return datetime.fromisoformat(text.strip())
    # A bare 30 is as likely to mean days as seconds.
    if text.strip()[-1:].isalpha():
        with contextlib.suppress(InputError, OverflowError):
            return timedelta(seconds=parse_seconds(text, "--since"))
    raise InputError(f"--since: write {text!r} as a length of time such as 30d or 12h, or as a date such as 2026-01-31")


def _title(entry: "HistoryEntry") -> str:
    words = [entry.workload, format_config(entry.problem), "on", entry.device_class]
    if entry.cache == "cold":
        words.append("(cold)")
    if entry.verified == "none":
        words.append("(verified: none)")
    if not _is_for_time(entry):
        words.append(f"to {entry.objective}")
    return " ".join(filter(None, words))


def _is_for_time(entry: "HistoryEntry") -> bool:
    from tunefleet.search.objectives import PLAIN

    return entry.objective == str(PLAIN)


def _show_tables(entries: list["HistoryEntry"]) -> None:
    by_title: dict[str, list[HistoryEntry]] = {}
    for entry in entries:
        by_title.setdefault(_title(entry), []).append(entry)
    for title, alike in by_title.items():
        say(title)
        header = ["finished (UTC)", "job", "commit", "time", "change", "default", "winner", "metrics", "labels"]
        say_table(header, map(_row, alike), "  ")
        say()


def _row(entry: "HistoryEntry") -> list[str]:
    return [
        entry.finished_at[:16].replace("T", " "),
        entry.job,
        format_commit(entry.commit, entry.dirty),
        format_ms(entry.time_ms),
        _mark(entry),
        format_ms(entry.default_time_ms) if entry.default_time_ms else "",
        format_config(entry.config),
        "" if _is_for_time(entry) else format_metrics(beside_time(entry.metrics)),
        format_labels(entry.labels),
    ]


def _mark(entry: "HistoryEntry") -> str:
    if entry.status != "ok":
        return f"since found: {entry.status}"
    if entry.change:
        return format_change(entry.change.ratio)
    return ""


def _show_changes(entries: list["HistoryEntry"]) -> None:
    changes = [(entry, entry.change) for entry in entries if entry.change]
    for entry, change in changes:
        _show_change(entry, change)
    if not changes:
        say("No time has surely changed.")


def _show_change(entry: "HistoryEntry", change: "Shift") -> None:
    times = f"from {format_ms(change.before_ms)} to {format_ms(change.after_ms)}"
    say(f"{change.verdict.capitalize()} on {entry.finished_at[:10]}, {times}: {_title(entry)}")
    if entry.commit:
        before = format_commit(change.commit_before, None) or "none"
        say(f"  commit  {format_commit(entry.commit, entry.dirty)}, after {before}")
    say(f"  files   {format_files(change.files) or 'none changed, so look to the machine or the options of the job'}")
    say(f"  jobs    {change.job_before} {entry.job}")


COMMANDS = (history,)
