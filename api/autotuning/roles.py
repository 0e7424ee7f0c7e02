"""Finds a config that runs, and what it does with each array, where the decorator was not told."""

import statistics
from contextlib import closing

from tunefleet.autotuning.buffers import Buffer
from tunefleet.autotuning.call_workload import FOUND, CallWorkloads
from tunefleet.autotuning.request import Options, Request, Roles
from tunefleet.autotuning.survey import Use
from tunefleet.core.errors import InputError, TuneError
from tunefleet.core.values import Value
from tunefleet.devices.device import Device
from tunefleet.devices.protocol import TimeLimits
from tunefleet.devices.worker.single import SingleWorker
from tunefleet.inspection import outputs_of
from tunefleet.storage.schemas import to_json
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.model import Workload
from tunefleet.workloads.spaces import parameter_values


def find_roles(
    request: Request, workloads: CallWorkloads, options: Options, device: Device, limits: TimeLimits
) -> tuple[Roles, Options]:
    """`options` has one parameter. They are returned with the config in front that is to give the answers.

    That is the first that runs and writes something.
    """
    ((parameter, labels),) = options.items()
    uses = _uses_by_config(workloads.for_survey(options), device, limits)
    first = next((label for label in uses if any(uses[label])), next(iter(uses)))
    of_buffers = []
    for place, buffer in enumerate(workloads.buffers):
        of_all = [of_config[place] for of_config in uses.values()]
        of_buffers.append((buffer, _agreed(uses[first][place], of_all)))
    roles = _roles(request, of_buffers)
    return roles, {parameter: {first: labels[first]} | labels}


def _uses_by_config(workload: Workload, device: Device, limits: TimeLimits) -> dict[Value, list[Use]]:
    """Those that fail are left out. Raises TuneError if all do."""
    instance = Instance(workload, dict(workload.problem), device.facts)
    (parameter,) = workload.space.names
    longer = TimeLimits(limits.launch_s * (len(workload.arguments) + 1), limits.build_s)
    uses = {}
    failures = []
    with closing(SingleWorker(device, longer)) as worker:
        for label in parameter_values(instance, parameter):
            try:
                uses[label] = list(map(Use, outputs_of(worker, instance, to_json({parameter: label}), 0)[FOUND]))
            except InputError:
                raise
            except TuneError as error:
                failures.append(error)
    if not uses:
        heading = f"{workload.name}: none of its {len(failures)} config(s) runs."
        raise TuneError("\n".join([heading, *map(str, failures[:3])]))
    return uses


def _agreed(of_first: Use, of_all: list[Use]) -> Use:
    """What most configs write is an output, even if the first leaves it out. One that fewer write is an input."""
    writes = [use for use in of_all if use is not Use.READ]
    if of_first is Use.READ and 2 * len(writes) > len(of_all):
        return statistics.mode(writes)
    return of_first


def _roles(request: Request, uses: list[tuple[Buffer, Use]]) -> Roles:
    def arrays(*wanted: Use) -> list[str]:
        names = [name for buffer, use in uses if use in wanted for name in buffer.views]
        return [name for name in names if name not in request.wishes.scratch]

    given_zeros = request.roles.zeroed
    return Roles(
        written=arrays(Use.UPDATED, Use.PARTLY_FILLED, Use.FILLED, Use.OVER_ZEROS),
        poisoned=[name for name in arrays(Use.PARTLY_FILLED, Use.FILLED) if name not in given_zeros],
        zeroed=[*given_zeros, *arrays(Use.OVER_ZEROS)],
        filled=[name for name in arrays(Use.FILLED) if name not in given_zeros],
    )
