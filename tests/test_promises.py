"""What is public keeps working: promised.json only ever grows."""

import dataclasses
import inspect
import json
from pathlib import Path

import typer

import tunefleet
from tunefleet.cli.app import app
from tunefleet.cluster.progress import StudyProgress, WorkerProgress
from tunefleet.importing import Imported
from tunefleet.replaying import ReplayResult
from tunefleet.reports.comparison import Change, Comparison, StudyChange
from tunefleet.reports.summary import Best, Failure, StudyResult
from tunefleet.workloads.readers import tables

RETURNED = [Best, Change, Comparison, Failure, Imported, ReplayResult, StudyChange, StudyProgress, StudyResult]
RETURNED += [WorkerProgress, tunefleet.Choice, tunefleet.JobResult, tunefleet.Progress]


def offered():
    """Return the arguments of each function, the fields of each record, and so on, as words with spaces between."""
    found = {"tunefleet": tunefleet.__all__}
    for name in tunefleet.__all__:
        if inspect.isfunction(function := getattr(tunefleet, name)):
            found[f"{name}()"] = inspect.signature(function).parameters
    for record in RETURNED:
        found[record.__name__] = [field.name for field in dataclasses.fields(record)]
    for name, command in typer.main.get_command(app).commands.items():
        found[f"tune {name}"] = [
            word for option in command.params for word in [*option.opts, *option.secondary_opts] if word.startswith("-")
        ]
    for table in tables.Table.__subclasses__():
        found[table.__name__] = [field.alias or name for name, field in table.model_fields.items()]
    return {name: " ".join(words) for name, words in found.items()}


def test_all_that_is_promised_is_offered_and_all_that_is_offered_is_promised():
    assert offered() == json.loads(Path(__file__).with_name("promised.json").read_text())
