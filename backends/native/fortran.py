"""Fortran: the kernel is compiled by itself, and then a loop that calls it.

A subroutine in a module is called through that, so the compiler checks the call. Any other is called as the C
function that gfortran says it is.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from tunefleet.backends.native.compiler import CALL_FILE, LOOP, HostCompiler, Packer, Workshop, compiling_options
from tunefleet.backends.native.fortran_loops import Actual, Callee, CallError, loop_by_prototype, loop_in_module
from tunefleet.backends.native.toolchain import version_of
from tunefleet.devices.compile.sources import Sources
from tunefleet.workloads.dtypes import is_native, struct_named
from tunefleet.workloads.plan import Plan, SizedLaunch

_CALLS = "\n!tunefleet calls: "
"""What follows this in a text is not compiled. It says how to call the kernel, as JSON."""
_FIXED_FORM = (".f", ".for")
_MODULE = re.compile(r"(?ims)^\s*module\s+(\w+)\s*(?:!.*?)?$(.*?)^\s*end\s*module")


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

    def tail(self, sources: Sources, plan: Plan, suffix: str) -> str:
        text = sources.text({})
        is_fixed_form = any(name.lower().endswith(_FIXED_FORM) for name in plan.sources)
        callees = [asdict(_callee(text, plan, launch)) for launch in plan.launches]
        return _CALLS + json.dumps([is_fixed_form, callees])

    def check_types(self, sources: Sources, plan: Plan, library: Path, is_own_build: bool) -> list[Packer]:
        return [partial(_with_extents, _extents(plan, launch)) for launch in plan.launches]

    @cached_property
    def _is_gnu(self) -> bool:
        return "GNU" in version_of(self.command)

    def _build(self, workshop: Workshop, text: str, options: Sequence[str]) -> bool:
        source, _, calls = text.partition(_CALLS)
        is_fixed_form, described = json.loads(calls or "[false, []]")
        callees = list(map(Callee.from_json, described))
        options = [each for each in options if each != "-fvisibility=hidden"]
        file = workshop.folder / ("kernel.F" if is_fixed_form else "kernel.F90")
        file.write_text(source)
        flags = compiling_options(options)
        if self._is_gnu:
            flags.insert(0, "-ffree-line-length-none")  # A macro may be longer than its name.
        if self._is_gnu and not all(callee.module for callee in callees):
            flags += ["-fc-prototypes", "-fc-prototypes-external"]
        if not workshop.run([*self.command, *flags, "-c", file.name, "-o", "kernel.o"]):
            return False
        try:
            return self._link_loops(workshop, callees, options)
        except CallError as error:
            workshop.log += f"{CALL_FILE}:1:1: error: {error}\n"
            return False

    def _link_loops(self, workshop: Workshop, callees: list[Callee], options: Sequence[str]) -> bool:
        """An array of one element may be meant for a scalar that the subroutine sets, which is tried second."""
        prototypes = workshop.printed
        log = workshop.log
        has_singles = any(actual.is_single for callee in callees for actual in callee.actuals)
        flags = [
            each
            for each in options
            if not each.startswith(("-std=", "-ffixed", "-fdefault", "-W")) or each.startswith("-Wl,")
        ]
        for as_scalars in [False, True] if has_singles else [False]:
            loops = [f'#line 1 "{CALL_FILE}"']
            for number, callee in enumerate(callees):
                if callee.module:
                    loops.append(loop_in_module(callee, f"{LOOP}{number}", as_scalars))
                else:
                    loops.append(loop_by_prototype(callee, f"{LOOP}{number}", prototypes))
            (workshop.folder / "loops.F90").write_text("\n".join(loops) + "\n")
            workshop.log = log
            if workshop.link([*self.command, "loops.F90", "kernel.o", *flags]):
                return True
        return False


def _callee(text: str, plan: Plan, launch: SizedLaunch) -> Callee:
    module, _, name = launch.function.rpartition("::")
    for found in _MODULE.finditer(text):
        if not module and re.search(rf"(?is)\bcontains\b.*\bsubroutine\s+{name}\b", found[2]):
            module = found[1]
    return Callee(module, name, [_actual(plan, argument) for argument in launch.arguments])


def _actual(plan: Plan, name: str) -> Actual:
    argument = plan.instance.arguments[name]
    dtype = plan.instance.dtypes[name]
    element = dtype.name
    if not is_native(dtype) or dtype == np.float16 or dtype.kind == "u":  # Fortran holds these in integers.
        element = f"int{8 * dtype.itemsize}"
    struct = struct_named(argument.type, plan.instance.workload.structs)
    rank = plan.scalars[name].ndim if name in plan.scalars else len(plan.shapes.get(name, [0]))
    is_single = [extent.text for extent in argument.shape] == ["1"]
    return Actual(
        name, struct or element, rank, is_value=name in plan.scalars, is_null=argument.is_null, is_single=is_single
    )


def _extents(plan: Plan, launch: SizedLaunch) -> list[int]:
    """They are passed when it runs, so that all sizes share a build. A row-major array is seen transposed."""
    extents: list[int] = []
    for name in launch.arguments:
        shape = plan.scalars[name].shape if name in plan.scalars else plan.shapes.get(name, (0,))
        extents += shape if plan.instance.arguments[name].is_column_major else shape[::-1]
    return extents


def _with_extents(extents: list[int], arguments: Sequence[Any]) -> list[Any]:
    return [*arguments, np.array([*extents, 0], np.int64)]
