"""What the JSON in a job's `extra` holds, and the part of it that a lookup's rows have too."""

import json
from typing import Annotated, Any, NotRequired, Self, TypedDict

from pydantic import BaseModel, ConfigDict, GetPydanticSchema

from tunefleet.core.values import Config
from tunefleet.workloads.model import Workload
from tunefleet.workloads.outside_files import OutsideFiles

_UNCHECKED = GetPydanticSchema(lambda _, schema_for: schema_for(Any))
"""Marks the fields that hold typed dicts, which pydantic cannot check before Python 3.12.

They are dicts because a job can have many thousands, and as models they would slow down every lookup.
"""


class StoredModel(BaseModel):
    """Other versions of tunefleet share the store. So keys that they leave out have defaults, and theirs are kept."""

    model_config = ConfigDict(extra="allow", defer_build=True)

    @classmethod
    def from_json(cls, text: str) -> Self:
        # pydantic's own parser refuses the lone surrogates that stand for the bytes of a path that is not UTF-8.
        return cls.model_validate(json.loads(text))

    def as_json(self) -> dict[str, Any]:
        """Return the keys that were read or assigned, without the defaults of the others."""
        return self.model_dump(exclude_unset=True)


class Sources(StoredModel):
    """The files that rows were made from."""

    source_hash: str = ""
    """The workload's. A job that has stored none is judged by the files that it kept."""
    entry_hash: str = ""
    """The SHA-256 of the workload file."""
    edge_sizes: list[Any] = []
    """The tables of `check.sizes`."""
    path: str | None = None
    """Where the workload file lay, if it was read from one."""
    depends: Annotated[dict[str, OutsideFiles], _UNCHECKED] = {}
    """The outside files that were read: by device class for builds, and under `origins.DATA` for the data."""


def source_fields(workload: Workload) -> dict[str, Any]:
    """Return the fields of `Sources` that are known before anything has run."""
    return {
        "source_hash": workload.source_hash,
        "entry_hash": workload.file_hashes[workload.entry],
        "edge_sizes": list(workload.edge_sizes),
        "path": workload.path,
    }


class LookupSources(Sources):
    """The `origin` in the `extra` of a lookup's row, which has no job's row to tell it."""

    default: Config
    """The default config, which gives the answers where there is no reference."""


class Leader(TypedDict):
    config: Config
    time_ms: float
    metrics: NotRequired[dict[str, float]]


class LearnedFrom(TypedDict):
    """A hint that a strategy has used."""

    source: str
    trials: int


class StudyRecord(StoredModel):
    """What a summary and a resume need to know of a study."""

    job: str
    study: str
    workload: str
    fingerprint: str
    device: str
    device_class: str
    problem: str
    """As JSON text."""
    default: Config = {}
    order: list[str] = []
    """The names of the problem's values and of the parameters, as the workload file orders them."""
    space: int | None = None
    """How many configs the space has, if that is known."""
    planned: int = 0
    """How many configs the job will have tried, at most, when the search ends. Of an auto budget, a guess."""
    reused: int = 0
    """How many trials of other jobs it builds on."""
    learned_from: Annotated[list[LearnedFrom], _UNCHECKED] = []
    stage: str = "search"
    """search, final or done."""
    failure: str = ""
    """Why it can have no winner, if so."""
    stop_reason: str = ""
    """Why its search has ended, if so."""
    leaders: Annotated[list[Leader], _UNCHECKED] = []
    """The best configs so far, reused ones included."""
    default_time_ms: float | None = None

    @property
    def identity(self) -> dict[str, Any]:
        """The columns that all of the study's rows share."""
        return self.model_dump(include={"job", "study", "workload", "fingerprint", "device", "device_class", "problem"})


class Tags(StoredModel):
    """The fields of `JobExtra` by which a job is known, also to a cluster that lists it."""

    labels: dict[str, str] = {}
    commit: str | None = None
    """With `branch` and `dirty`, what git said of the workload's folder when the job was submitted."""
    branch: str | None = None
    dirty: bool | None = None

    def tags(self) -> dict[str, Any]:
        return self.model_dump(include=set(Tags.model_fields))


class JobExtra(Tags, Sources):
    """Assign a field a new value, and never change its value in place: only assigned fields are sure to be stored."""

    entry: str = ""
    """The workload file's name among the job's `files`."""
    origin: str = ""
    """What the user named the workload by, or the file that was imported."""
    imported: bool = False
    """Whether the trials are another tuner's."""

    studies: list[StudyRecord] = []
    searched_s: float = 0.0
    """How long all runs of the job have searched. `--time` limits this."""
    start_up_s: dict[str, float] = {}
    """How long the latest run took to have its `inputs`, its `devices` and a `worker`."""
    notices: list[str] = []
    """What the latest run has had to say."""
    events: list[tuple[str, str]] = []
    """The notices of all runs, each after its time in ISO format."""

    run: str = "0"
    """Tells one run of the job from the next. A resume is a new run."""
    earlier_runs: list[str] = []
    """The full names of the runs from which this one goes on."""
    abandoned: dict[str, str] = {}
    """The Jobs URL of each run that could not be reached when the job was resumed all the same."""
    owner: str = ""
    """The name of the user who submitted the job."""
    fetched: bool = False
    """Whether the job was started from another store, so that this one only follows it."""
    copied: int = 0
    """How many messages of a mirrored run's log have reached this store."""
    host: str = ""
    """The machine on which the run writes its rows."""
    cluster: str | None = None
    """The Jobs URL to which the run was handed."""
    mirrored: bool = False
    """Whether the run's rows reach this store only as copies, from the log of that cluster."""
    progress: dict[str, Any] | None = None
    """The run's latest `Progress`, cut short, for those who follow it from another process."""

    def for_run(self, run: str) -> Self:
        """Return a copy without what held only for the last run."""
        passing = {"fetched", "copied", "host", "cluster", "mirrored", "progress"}
        lasting = self.model_dump(exclude_unset=True, exclude=passing)
        return self.model_validate(lasting | {"run": run})
