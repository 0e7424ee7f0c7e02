"""Launches that have other macros are built apart, so a config may have several builds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from tunefleet.devices.deadline import StepWatch
from tunefleet.workloads.plan import Plan

Code = TypeVar("Code")


@dataclass(frozen=True)
class Launchable(Generic[Code]):
    """A plan that is built. `codes` has what the back end needs for each of its launches."""

    codes: list[Code]
    log: str
    compile_ms: float


def build_in_parts(plan: Plan, build: Callable[[Plan], Launchable[Code]], watch: StepWatch) -> Launchable[Code]:
    """`build` is given a plan for each part. The config counts as joined with others if any part is."""
    plans, positions = plan.builds()
    parts = []
    is_joined = False
    for part in plans:
        parts.append(build(part))
        is_joined |= watch.joined
    watch.joined = is_joined
    remaining = [iter(part.codes) for part in parts]
    codes = [next(remaining[position]) for position in positions]
    log = "\n".join(part.log for part in parts).strip()
    return Launchable(codes, log, sum(part.compile_ms for part in parts))
