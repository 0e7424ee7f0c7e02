# The public names. Type checkers read this file, and so does __init__.py when the package is imported.
# No module of this folder may have one of these names: importing it would hide the name.

from .cluster.progress import Progress as Progress
from .core.errors import InputError as InputError
from .core.errors import TuneError as TuneError
from .following import cancel as cancel
from .following import status as status
from .gating import gate as gate
from .importing import import_results as import_results
from .lookup import best as best
from .outputs import compare as compare
from .outputs import export as export
from .outputs import report as report
from .outputs import results as results
from .replaying import replay as replay
from .reports.choice import Choice as Choice
from .reports.summary import JobResult as JobResult
from .running import run as run
from .search.blocking.generator import Generator as Generator
from .search.blocking.tiles import Blocking as Blocking
from .search.blocking.tiles import Candidate as Candidate
from .search.blocking.tiles import Tile as Tile
from .search.scheduling.balance import adjust_team as adjust_team
from .search.scheduling.balance import balance2d as balance2d
from .search.scheduling.balance import balance211 as balance211
from .search.scheduling.balance import nd_indices as nd_indices
from .search.space.space import Space as Space
from .search.strategies.base import Strategy as Strategy
from .trends import history as history
from .tuning import resume as resume
from .tuning import submit as submit
from .upkeep import compact as compact
from .upkeep import merge as merge
from .workloads.model import Workload as Workload
from .workloads.readers.load import load_workload as load_workload
from .workloads.readers.python import build_workload as build_workload
