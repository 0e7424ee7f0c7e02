"""Finds mistakes in a workload that would otherwise show only after the search. Each is raised as an InputError."""

import difflib
import re
from collections.abc import Collection, Sequence

from tunefleet.core.errors import InputError
from tunefleet.core.values import Problem, format_config
from tunefleet.devices.user_code.data_maker import DataMaker
from tunefleet.storage.schemas import to_json
from tunefleet.workloads.aims import measured_names
from tunefleet.workloads.dataset import Draw
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.model import Workload

_LARGEST_CODE_BYTES = 1 << 20
_NEARLY = 0.8


def try_edges(workload: Workload, problems: Sequence[Problem], maker: DataMaker, seed: int) -> None:
    """Run the reference on the edge sizes, as the final will."""
    if not workload.edge_sizes:
        return
    edges = {to_json(edge.problem): edge.problem for each in problems for edge in Instance(workload, each).edges()}
    for problem in edges.values():
        try:
            maker.make(Draw(problem, seed)).result()
        except InputError as error:
            raise InputError(f"{error} (at {format_config(problem)}, of check.sizes)") from None


def refuse_misspelt_metrics(workload: Workload, seen: Collection[str]) -> None:
    """`seen` are the metrics of the first correct trials. Other configs may give more, so lacking one is no mistake.

    It is one only if the workload's code does not spell that name. Since the code may also lie elsewhere, it must
    spell those that it has given, unless one of them is nearly the name.
    """
    known = measured_names(workload) | workload.metrics.keys()
    lacking = sorted(workload.needed_metrics - known - set(seen))
    if not lacking:
        return
    given = [name for name in seen if name not in known]
    in_code = _pieces(_code(workload), workload)
    in_given = _pieces(" ".join(given), workload)
    for name in lacking:
        if _pieces(name, workload) <= in_code | in_given:
            continue
        if in_given <= in_code or difflib.get_close_matches(name, given, cutoff=_NEARLY):
            raise InputError(
                f"the objective needs the metric {name!r}, which the first correct config does not have and "
                f"{workload.name}'s code does not name. The metrics are {', '.join(seen)}."
            )


def _code(workload: Workload) -> str:
    files = [content for name, content in workload.bundle.files.items() if name != workload.entry]
    return b" ".join(content for content in files if len(content) <= _LARGEST_CODE_BYTES).decode(errors="replace")


def _pieces(text: str, workload: Workload) -> set[str]:
    """Return its names, cut where a number or a parameter's value may have been put in, as in f"recall_at_{K}"."""
    listed = [values for values in workload.space.parameters.values() if isinstance(values, tuple)]
    words = {value for values in listed for value in values if isinstance(value, str) and value}
    cuts = [*map(re.escape, sorted(words, key=len, reverse=True)), r"[\W\d]"]
    return set(re.split("|".join(cuts), text)) - {""}
