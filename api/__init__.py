"""tunefleet finds the fastest correct configuration of a compute kernel.

The names below are the public interface; the modules and subpackages are internal. Each name is imported when it is
first used, because `tune --help` and every child process import this package.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tunefleet.cluster.progress import Progress as Progress
    from tunefleet.core.errors import InputError as InputError
    from tunefleet.core.errors import TuneError as TuneError
    from tunefleet.following import cancel as cancel
    from tunefleet.following import status as status
    from tunefleet.importing import import_results as import_results
    from tunefleet.lookup import best as best
    from tunefleet.outputs import compare as compare
    from tunefleet.outputs import export as export
    from tunefleet.outputs import report as report
    from tunefleet.outputs import results as results
    from tunefleet.replaying import replay as replay
    from tunefleet.reports.choices import Choice as Choice
    from tunefleet.reports.summary import JobResult as JobResult
    from tunefleet.search.blocking.generator import Generator as Generator
    from tunefleet.search.blocking.tiles import Blocking as Blocking
    from tunefleet.search.blocking.tiles import Candidate as Candidate
    from tunefleet.search.blocking.tiles import Tile as Tile
    from tunefleet.search.scheduling.balance import adjust_team as adjust_team
    from tunefleet.search.scheduling.balance import balance2d as balance2d
    from tunefleet.search.scheduling.balance import balance211 as balance211
    from tunefleet.search.scheduling.balance import nd_indices as nd_indices
    from tunefleet.search.space.space import Space as Space
    from tunefleet.search.strategies.base import Strategy as Strategy
    from tunefleet.tuning import resume as resume
    from tunefleet.tuning import submit as submit
    from tunefleet.workloads.model import Workload as Workload
    from tunefleet.workloads.readers.load import load_workload as load_workload
    from tunefleet.workloads.readers.python import build_workload as build_workload

_EXPORTS = {
    "lookup": ["best"],
    "outputs": ["compare", "export", "report", "results"],
    "importing": ["import_results"],
    "reports.choices": ["Choice"],
    "workloads.readers.python": ["build_workload"],
    "workloads.model": ["Workload"],
    "cluster.progress": ["Progress"],
    "reports.summary": ["JobResult"],
    "core.errors": ["InputError", "TuneError"],
    "search.blocking.generator": ["Generator"],
    "search.blocking.tiles": ["Blocking", "Candidate", "Tile"],
    "search.scheduling.balance": ["adjust_team", "balance2d", "balance211", "nd_indices"],
    "search.space.space": ["Space"],
    "search.strategies.base": ["Strategy"],
    "replaying": ["replay"],
    "following": ["cancel", "status"],
    "tuning": ["resume", "submit"],
    "workloads.readers.load": ["load_workload"],
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'tunefleet' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tunefleet.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
