"""Calls the functions that are needed for each config, `verify` and a source's generator, in a process of their own."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from tunefleet.core.errors import InputError
from tunefleet.devices.protocol import TimeLimits
from tunefleet.devices.user_code.process import CodeLostError, CodeProcess
from tunefleet.workloads.model import Workload
from tunefleet.workloads.outside_files import OutsideFiles
from tunefleet.workloads.parts import Function
from tunefleet.workloads.plan import Plan


@dataclass(frozen=True)
class Called:
    """A request. With `may_read_variables`, the environment variables that the function reads are noted."""

    function: Function
    where: str
    offered: Mapping[str, Any]
    may_read_variables: bool


class Caller:
    """`outside` has the further files that the code has read. The process starts at the first call."""

    def __init__(self) -> None:
        self.outside: OutsideFiles = {}
        self._child: CodeProcess | None = None
        self._files: dict[str, str] = {}

    def call(self, workload: Workload, request: Called, limit_s: float) -> Any:
        """Raises `RaisedError` for what the function raises, and another InputError if it crashes or hangs."""
        child = self._child_for(workload, limit_s)
        arrays = [value for value in request.offered.values() if hasattr(value, "nbytes")]
        child.memory.grant(sum(array.nbytes for array in arrays))
        try:
            returned, read = child.ask(request)
        except CodeLostError:
            self.close()
            raise
        self.outside |= read
        if isinstance(returned, InputError):
            raise returned
        return returned

    def with_source(self, plan: Plan, limit_s: float) -> Plan:
        """Return the plan with the text that the workload's generator gives for it, if there is one."""
        workload = plan.instance.workload
        generator = workload.kernel.generator
        if not generator:
            return plan
        scope = plan.instance.scope.bind(plan.config)
        offered = {**plan.instance.problem, **plan.config}
        offered |= {name: scope[name] for name in workload.takes[generator] if name in scope}
        where = f"{workload.origin}: kernel.generator"
        request = Called(generator, where, offered, may_read_variables=True)
        text = self.call(workload, request, limit_s)
        if not isinstance(text, str) or not text.strip():
            raise InputError(f"{where}: it must return the source as text, not {text!r:.60}")
        if self.call(workload, request, limit_s) != text:
            raise InputError(f"{where}: two calls gave different texts, so no result could be had again")
        return replace(plan, generated=text)

    def _child_for(self, workload: Workload, limit_s: float) -> CodeProcess:
        if self._child and self._files == workload.file_hashes:
            return self._child
        self.close()
        name = f"{workload.origin}: the process that runs its Python code"
        self._files = workload.file_hashes
        self._child = CodeProcess("tunefleet.devices.user_code.caller_main", name, limit_s, hash_seed=0)
        self._child.send_with_folder(workload.bundle)
        return self._child

    def close(self) -> None:
        if self._child:
            self._child.close()
        self._child = None


def generated_source(plan: Plan) -> str:
    with closing(Caller()) as caller:
        return caller.with_source(plan, TimeLimits.build_s).generated


def outputs_named_by_verify(workload: Workload) -> list[str]:
    """Return the checked arrays that start as poison, and that the workload's `verify` function asks for."""
    taken = workload.takes[workload.check.verify] if workload.check.verify else frozenset()
    return [each.name for each in workload.arguments if each.name in taken and each.is_output and each.access == "out"]
