"""Refuses a workload whose outputs nothing could judge. With the check turned off, it may still be timed."""

from tunefleet.core.errors import InputError
from tunefleet.workloads.model import Workload
from tunefleet.workloads.parts import Argument, Range

_OR_NO_CHECK = "To check nothing, give --no-check."


def require_checkable(workload: Workload) -> None:
    if workload.check.is_off:
        return
    if workload.command:
        if not workload.check.expect and not workload.check.files:
            keys = "`expect`, which its output must match, or the `outputs` that it writes (--expect, --output)"
            raise InputError(f"{workload.origin}: command: nothing tells a wrong run. Give {keys}. {_OR_NO_CHECK}")
        return
    if not any(argument.is_output for argument in workload.arguments) and not workload.check.verify:
        raise InputError(f"{workload.origin}: arguments: every output has check = false. {_OR_NO_CHECK}")
    if not workload.unreferenced:
        return
    for argument in workload.arguments:
        if parameters := _parameters_that_part_configs(workload, argument):
            cause = f"its shape depends on {min(parameters)}, so configs cannot be compared with the default config"
            where = f"{workload.origin}: arguments.{argument.name}"
            raise InputError(f"{where}: {cause}. Add a [check] reference. {_OR_NO_CHECK}")


def _parameters_that_part_configs(workload: Workload, argument: Argument) -> set[str]:
    """Random inputs of another shape are other numbers, and an output of another shape has no answer."""
    is_random = argument.is_input and (argument.fill is None or isinstance(argument.fill, Range))
    if not is_random and argument.name not in workload.unreferenced:
        return set()
    return {name for extent in argument.shape for name in workload.inputs_of(extent)} & {*workload.space.names}
