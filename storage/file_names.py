"""What a data file's name tells: `TABLE/STEM.of-WORKLOAD.parquet`, where a job's own files start with its id.

A name only ever rules a file out. One that tells nothing may hold any rows.
"""

import re
from collections.abc import Collection
from typing import Any

LIVE = ".live/"
"""Under this, laid out as a store, lie the files that running jobs still add to. Other programs do not see them."""

_OF = ".of-"
_ENDING = ".parquet"
_JOB_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}(?=[-.])")
_TAGGED = re.compile(r"\.of-[\w-]*\.parquet$", re.ASCII)
_DATED = re.compile(r"([a-z]+-)?\d{8}-")
_LONGEST_TAG = 64


def _tag(workload: str) -> str:
    """Two workloads may share one, which only costs them a look at each other's files."""
    plain = re.sub(r"[^\w-]", "_", workload[:_LONGEST_TAG], flags=re.ASCII)
    return f"{_OF}{plain}{_ENDING}"


def file_name(table: str, stem: str, rows: Any) -> str:
    """Return the name for an Arrow table's rows. It has their workload if they have just one."""
    workloads = rows["workload"].unique().to_pylist()
    if len(workloads) == 1 and workloads[0]:
        return f"{table}/{stem}{_tag(workloads[0])}"
    return untagged_name(table, stem)


def untagged_name(table: str, stem: str) -> str:
    return f"{table}/{stem}{_ENDING}"


def is_tagged(name: str) -> bool:
    return _TAGGED.search(name) is not None


def is_unique(name: str) -> bool:
    """Whether no other file will get this name. Earlier versions, whose names have no workload, use theirs again."""
    return is_tagged(name) and _DATED.match(stem_of(name)) is not None


def stem_of(name: str) -> str:
    return _TAGGED.sub("", name.rpartition("/")[2]).removesuffix(_ENDING)


def job_of(name: str) -> str | None:
    """Return the job whose rows are the only ones in a file, if its name tells."""
    found = _JOB_ID.match(name, name.rfind("/") + 1)
    return found[0] if found else None


def for_workloads(names: list[str], workloads: Collection[str]) -> list[str]:
    tags = tuple(map(_tag, workloads))
    return [name for name in names if name.endswith(tags) or not is_tagged(name)]


def for_jobs(names: list[str], jobs: Collection[str]) -> list[str]:
    possible = {*jobs, None}
    return [name for name in names if job_of(name) in possible]
