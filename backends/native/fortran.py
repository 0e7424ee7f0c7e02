"""Fortran: the kernel is compiled by itself, and then a loop that calls it.

A subroutine in a module is called through that, so the compiler checks the call. Any other is called as the C
function that gfortran says it is.
"""

import json
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from tunefleet.backends.native.compiler import (
    CALL_FILE,
    LOOP,
    HostCompiler,
    Packer,
    Workshop,
    compiling_options,
    run_compiler,
)
from tunefleet.backends.native.fortran_dump import Subroutine, find_subroutine
from tunefleet.backends.native.fortran_loops import (
    Actual,
    Callee,
    CallError,
    explain,
    loop_by_prototype,
    loop_in_module,
)
from tunefleet.backends.native.fortran_text import is_fixed_form, preprocessed_suffix, with_safe_comments
from tunefleet.backends.native.toolchain import version_of
from tunefleet.devices.compile.sources import Sources
from tunefleet.workloads.dtypes import is_native, struct_named
from tunefleet.workloads.plan import Plan
from tunefleet.workloads.sized_launch import SizedLaunch

_CALLS = "\n!tunefleet calls: "
"""What follows this in a text is not compiled. It says how to call the kernel, as JSON."""
_ONLY_FOR_THE_KERNEL = re.compile(r"-(std=|ffixed|fdefault|freal-\d|finteger-\d|W(?!l,))")


class FortranCompiler(HostCompiler):
    language = "fortran"
    proof = """
subroutine prove(x) bind(C)
  use, intrinsic :: iso_c_binding
  type(c_ptr) :: x(1)
  integer(c_int), pointer :: y
  call c_f_pointer(x(1), y)
  y = 42
end subroutine
"""

    def options(self, sources: Sources, plan: Plan) -> tuple[str, ...]:
        """Built modules do not travel with a job, so an absolute folder is also searched where it lies."""
        folders = [name for name in plan.instance.workload.kernel.include_dirs if name.startswith("absolute/")]
        return (*super().options(sources, plan), *(f"-I{name.removeprefix('absolute')}" for name in folders))

    def tail(self, sources: Sources, plan: Plan, suffix: str) -> str:
        callees = [asdict(_callee(plan, launch)) for launch in plan.launches]
        return _CALLS + json.dumps([any(map(is_fixed_form, plan.sources)), callees])

    def check_types(self, sources: Sources, plan: Plan, library: Path, is_own_build: bool) -> list[Packer]:
        return [partial(_with_extents, _extents(plan, launch)) for launch in plan.launches]

    @cached_property
    def _is_gnu(self) -> bool:
        return "GNU" in version_of(self.command)

    def _build(self, workshop: Workshop, text: str, options: Sequence[str]) -> bool:
        source, _, calls = text.partition(_CALLS)
        fixed_form, described = json.loads(calls or "[false, []]")
        options = [each for each in options if each != "-fvisibility=hidden"]
        file = f"kernel{preprocessed_suffix(fixed_form)}"
        (workshop.folder / file).write_text(with_safe_comments(source, fixed_form))
        long_lines = ["-ffree-line-length-none"] if self._is_gnu else []  # A macro may be longer than its name.
        command = [*self.command, *long_lines, *compiling_options(options), file]
        if not workshop.run([*command, "-c", "-o", "kernel.o"]):
            return False

        def ask(*flags: str) -> str:
            """These reports are for debugging, and a failure to print one must not fail the build."""
            if not self._is_gnu:
                return ""
            return os.fsdecode(run_compiler([*command, "-fsyntax-only", *flags], "", workshop.folder).stdout)

        callees = list(map(Callee.from_json, described))
        dump = ask("-fdump-fortran-original")
        prototypes = cache(partial(ask, "-fc-prototypes", "-fc-prototypes-external"))
        try:
            return self._link_loops(workshop, callees, dump, prototypes, options)
        except CallError as error:
            workshop.log = f"{CALL_FILE}:1:1: error: {error}\n{workshop.log}"
            return False

    def _link_loops(
        self, workshop: Workshop, callees: list[Callee], dump: str, prototypes: Callable[[], str], flags: Sequence[str]
    ) -> bool:
        underscore = "" if "-fno-underscoring" in [*self.command, *flags] else "_"
        loops = [f'#line 1 "{CALL_FILE}"']
        for number, callee in enumerate(callees):
            found = find_subroutine(dump, callee.module, callee.name)
            if _is_called_through_module(callee, found):
                loops.append(loop_in_module(callee, f"{LOOP}{number}", found))
            else:
                loops.append(loop_by_prototype(callee, f"{LOOP}{number}", found, prototypes(), underscore))
        (workshop.folder / "loops.F90").write_text("\n".join(loops) + "\n")
        flags = [each for each in flags if not _ONLY_FOR_THE_KERNEL.match(each)]
        worked = workshop.link([*self.command, "loops.F90", "kernel.o", *flags])
        if not worked:
            explain(workshop.log)
        return worked


def _is_called_through_module(callee: Callee, found: Subroutine | None) -> bool:
    """One that is bound to C may be private, so it is called as C calls it wherever that can be done."""
    if found is None:
        return bool(callee.module)
    is_plain = not any(dummy.needs_interface or dummy.derived for dummy in found.dummies)
    return bool(found.module) and not (found.binding and is_plain)


def _callee(plan: Plan, launch: SizedLaunch) -> Callee:
    module, _, name = launch.function.rpartition("::")
    return Callee(module, name, [_actual(plan, argument) for argument in launch.arguments], launch.gives_metric)


def _actual(plan: Plan, name: str) -> Actual:
    argument = plan.instance.arguments[name]
    dtype = plan.instance.dtypes[name]
    element = dtype.name
    if not is_native(dtype) or dtype == np.float16 or dtype.kind == "u":  # Fortran holds these in integers.
        element = f"int{8 * dtype.itemsize}"
    struct = struct_named(argument.type, plan.instance.workload.structs)
    rank = plan.scalars[name].ndim if name in plan.scalars else len(plan.shapes.get(name, [0]))
    is_single = [extent.text for extent in argument.shape] == ["1"]
    return Actual(name, struct or element, dtype.itemsize, rank, name in plan.scalars, argument.is_null, is_single)


def _extents(plan: Plan, launch: SizedLaunch) -> list[int]:
    """They are passed when it runs, so that all sizes share a build. A row-major array is seen transposed."""
    extents: list[int] = []
    for name in launch.arguments:
        shape = plan.scalars[name].shape if name in plan.scalars else plan.shapes.get(name, (0,))
        extents += shape if plan.instance.arguments[name].is_column_major else shape[::-1]
    return extents


def _with_extents(extents: list[int], arguments: Sequence[Any]) -> list[Any]:
    return [*arguments, np.array([*extents, 0], np.int64)]
