"""Commands that move results out of a store, or into it."""

import sys
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Context, Option

from tunefleet.cli import options
from tunefleet.cli.output import next_step, note, say, say_json, say_table
from tunefleet.core.errors import InputError
from tunefleet.core.labels import parse_labels
from tunefleet.core.spelling import parse_number, whole_if_equal
from tunefleet.core.values import Value
from tunefleet.reports.units import format_ms


def export(
    context: Context,
    subject: Annotated[
        str | None, Argument(metavar="[WORKLOAD|JOB]", help="Default: the latest job's workload.")
    ] = None,
    output: Annotated[str | None, Option("--output", "-o", metavar="FILE", help="Default: stdout.")] = None,
    form: Annotated[
        str | None,
        Option(
            "--format",
            metavar="FORM",
            help="winners, python, header, json, csv, parquet, t4 or space. Default: by FILE.",
        ),
    ] = None,
    problem: options.Problem = None,
    device: options.StoredDevice = None,
    cache: Annotated[
        str | None, Option("--cache", metavar="warm|cold", help="Default: warm, unless there is only cold.")
    ] = None,
    all_versions: Annotated[bool, Option("--all-versions", help="Also results from before an edit.")] = False,
    label: options.WantedLabels = None,
    minimise: options.Minimise = None,
    maximise: options.Maximise = None,
    require: options.Require = None,
    store: options.StoreName = None,
    as_json: options.Json = False,
) -> None:
    """Write winners as a file to commit, a Python module or a C header, or trials as a table."""
    import tunefleet
    from tunefleet.workloads.problems import parse_problems

    if output == "-":
        output = None
    if not output and not _suits_stdout(form or "json", as_json):
        raise InputError(f"--format {form}: name a file with --output")
    content = tunefleet.export(
        subject,
        output,
        format=form,
        problem=parse_problems(problem or []),
        device=device,
        cache=cache,
        all_versions=all_versions,
        labels=parse_labels(label or []),
        store=store,
        **options.aims_of(context),
    )
    if not output:
        sys.stdout.buffer.write(content)
    elif as_json:
        say_json({"output": output, "bytes": len(content)})
    else:
        say(f"Wrote {output}")


def _suits_stdout(form: str, as_json: bool) -> bool:
    """`--json` promises JSON there, and a terminal cannot show Parquet."""
    if as_json:
        return form.lower() in ("json", "t4", "winners")
    is_binary = form.lower() in ("parquet", "space")
    return not (is_binary and sys.stdout.isatty())


def report(
    context: Context,
    job: Annotated[str | None, Argument(metavar="[JOB|WORKLOAD]", help="Default: the latest job.")] = None,
    output: Annotated[str | None, Option("--output", "-o", metavar="FILE", help="Default: report.html.")] = None,
    minimise: options.Minimise = None,
    maximise: options.Maximise = None,
    require: options.Require = None,
    store: options.StoreName = None,
    as_json: options.Json = False,
) -> None:
    """Write a job's report as one HTML file."""
    import tunefleet

    path = tunefleet.report(job, output, store=store, **options.aims_of(context))
    if as_json:
        say_json({"output": str(path), "bytes": path.stat().st_size})
    else:
        say(f"Wrote {path}")


def sql(
    text: Annotated[
        str,
        Argument(metavar="QUERY", help="SQL on trials, metrics, winners, jobs, history and current_winners."),
    ],
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    store: options.StoreName = None,
    as_json: options.Json = False,
) -> None:
    """Query the store."""
    from tunefleet.devices.worker.this_machine import ThisMachine
    from tunefleet.reports.export.tables import csv_bytes
    from tunefleet.storage.sql import query
    from tunefleet.storage.store import Store

    opened = Store(store)
    table = query(opened, text, lambda language: ThisMachine(language).has)
    for warning in opened.warnings():
        note(warning)
    if as_json:
        say_json(table.to_pylist())
    elif as_csv:
        sys.stdout.buffer.write(csv_bytes(table))
    else:
        rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
        say_table(table.column_names, (list(map(_cell, row)) for row in rows))


def _cell(value: object) -> object:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.6g}"
    return value


def import_(
    file: Annotated[str, Argument(metavar="FILE", help="A T4 file or a Kernel Tuner cache, gzipped or not.")],
    workload: Annotated[str | None, Option(metavar="NAME", help="The workload that these trials should guide.")] = None,
    device: Annotated[str | None, Option(metavar="NAME", help="Where they were measured.")] = None,
    problem: options.Problem = None,
    label: options.NewLabels = None,
    store: options.StoreName = None,
    as_json: options.Json = False,
) -> None:
    """Store another tuner's results, for reports, replay and warm starts."""
    import tunefleet

    values = _problem_as_typed(problem or [])
    labels = parse_labels(label or [])
    done = tunefleet.import_results(file, workload=workload, device=device, problem=values, labels=labels, store=store)
    if done.cut_short:
        note(f"warning: {file} is cut short; its whole entries were read")
    if done.differing:
        note(f"warning: {done.differing:,} config(s) are stored with other results; see --device")
    if as_json:
        say_json(asdict(done))
        return
    counts = f"{done.trials:,} trial(s), {done.failed:,} failed"
    if done.best_ms:
        counts += f", best {format_ms(done.best_ms)}"
    say(f"{done.workload} on {done.device}: {counts}; {done.added:,} added")
    say(next_step(["report", done.job], store))


def _problem_as_typed(texts: list[str]) -> dict[str, Value]:
    """An imported file has no workload that says what a problem's names and types are."""
    from tunefleet.workloads.assignments import split_assignments

    values: dict[str, Value] = {}
    for text in texts:
        for name, typed in split_assignments(text, "--problem"):
            number = parse_number(typed)
            values[name] = typed if number is None else whole_if_equal(number)
    return values


COMMANDS = (export, report, sql, import_)
