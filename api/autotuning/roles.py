"""Finds a config that runs, and what it does with each array, where the decorator was not told."""

from contextlib import closing

from tunefleet.autotuning.buffers import Buffer
from tunefleet.autotuning.call_workload import FOUND, CallWorkloads
from tunefleet.autotuning.request import Options, Request, Roles
from tunefleet.autotuning.survey import Use
from tunefleet.core.errors import InputError, TuneError
from tunefleet.devices.device import Device
from tunefleet.devices.protocol import TimeLimits
from tunefleet.devices.worker.single import SingleWorker
from tunefleet.inspection import outputs_of
from tunefleet.storage.schemas import to_json
from tunefleet.workloads.instance import Instance


def find_roles(
    request: Request, workloads: CallWorkloads, options: Options, device: Device, limits: TimeLimits
) -> tuple[Roles, Options]:
    """`options` has one parameter. They are returned with the first config that runs in front, to give the answers."""
    ((parameter, labels),) = options.items()
    workload = workloads.for_survey(options)
    instance = Instance(workload, dict(workload.problem), device.facts)
    longer = TimeLimits(limits.launch_s * (len(workloads.buffers) + 2), limits.build_s)
    failures = []
    with closing(SingleWorker(device, longer, lambda text: None)) as worker:
        for label in labels:
            try:
                found = outputs_of(worker, instance, to_json({parameter: label}), 0)[FOUND]
            except InputError:
                raise
            except TuneError as error:
                failures.append(error)
                continue
            uses = list(zip(workloads.buffers, map(Use, found), strict=True))
            return _roles(request, uses), {parameter: {label: labels[label]} | labels}
    raise TuneError(f"{request.call.subject}: none of its {len(failures)} config(s) runs. {failures[0]}")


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
