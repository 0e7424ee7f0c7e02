"""Has a workload's `verify` function judge what a launch has left."""

import math
from collections.abc import Mapping
from typing import Any

from tunefleet.core.errors import InputError
from tunefleet.core.results import Status
from tunefleet.core.values import Array
from tunefleet.devices.backend import TrialError
from tunefleet.devices.protocol import Case
from tunefleet.devices.user_code.caller import Called, Caller
from tunefleet.workloads.plan import Plan
from tunefleet.workloads.user_code import RaisedError, for_user_code


def arrays_asked_for(plan: Plan) -> set[str]:
    """A function whose signature could not be read gets all."""
    workload = plan.instance.workload
    assert workload.check.verify
    taken = workload.takes[workload.check.verify]
    return set(plan.shapes) if not taken or "**" in taken else plan.shapes.keys() & taken


def run_verify(caller: Caller, case: Case, plan: Plan, arrays: Mapping[str, Array]) -> dict[str, float]:
    """Return its metrics, or raise TrialError. That has a `traceback` if the function itself may be at fault."""
    workload = plan.instance.workload
    assert workload.check.verify
    request = Called(workload.check.verify, "check.verify", _offered(case, plan, arrays), may_read_variables=False)
    try:
        returned = caller.call(workload, request, case.limits.build_s)
    except RaisedError as error:
        doubt = {} if error.is_assertion else {"traceback": error.traceback}
        raise TrialError(Status.WRONG_RESULT, str(error), False, **doubt) from None
    except InputError as error:
        raise TrialError(Status.WRONG_RESULT, str(error), traceback=str(error)) from None
    return _metrics_from(returned, f"check.verify: {workload.check.verify.file}:{workload.check.verify.name}")


def _offered(case: Case, plan: Plan, arrays: Mapping[str, Array]) -> dict[str, Any]:
    instance = plan.instance
    workload = instance.workload
    assert workload.check.verify
    taken = workload.takes[workload.check.verify]

    def shaped(name: str, values: Array) -> Array:
        return values[: math.prod(plan.shapes[name])].reshape(plan.shapes[name], order=instance.arguments[name].order)

    scope = instance.scope.bind(plan.config)
    offered: dict[str, Any] = {**instance.problem, **plan.config}
    offered |= {name: scope[name] for name in taken & workload.derived.keys()}
    if taken & {"before", "**"}:
        inputs = [name for name, argument in instance.arguments.items() if argument.is_input]
        offered["before"] = {name: shaped(name, case.input(name)) for name in inputs}
    if "expected" in taken:
        offered["expected"] = {name: shaped(name, case.expected(name)) for name in workload.answered}
    offered |= {name: None for name, argument in instance.arguments.items() if argument.is_null}
    offered |= {name: for_user_code(scalar) for name, scalar in plan.scalars.items()}
    return offered | {name: shaped(name, values) for name, values in arrays.items()}


def _metrics_from(returned: Any, where: str) -> dict[str, float]:
    if returned is None or returned is True:
        return {}
    if isinstance(returned, dict):
        for name, value in returned.items():
            if not isinstance(value, int | float) or not name.isidentifier():
                raise _misuse(f"{where} gave the metric {name!r} as {value!r:.60}; a metric is a name with a number")
        return {name: float(value) for name, value in returned.items() if math.isfinite(value)}
    if not returned:
        raise TrialError(Status.WRONG_RESULT, f"{where} returned {returned!r}")
    raise _misuse(f"{where} returned {returned!r:.200}. Only True, None and a dict of metrics pass.")


def _misuse(message: str) -> TrialError:
    return TrialError(Status.WRONG_RESULT, message, traceback=message)
