"""A supervisor on several cores, borrowed for a moment by a worker that has one, so that races can show."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping

from tunefleet.devices.device import Device
from tunefleet.devices.host.cpu import Core
from tunefleet.devices.host.locks import Claim
from tunefleet.devices.worker.supervisor import Supervisor

_MOST_CORES = 4


@contextlib.contextmanager
def borrow_cores(
    job: str, device: Device, cores: Mapping[str, Core], make_supervisor: Callable[[Device], Supervisor]
) -> Iterator[Supervisor | None]:
    """Take the job's own cores, which rest during a final, and free ones. Other jobs' cores are left alone."""
    claim = Claim(job)
    own_cpus = os.sched_getaffinity(0)
    with contextlib.ExitStack() as stack:
        stack.callback(claim.release)
        own_first = sorted(claim.held_by_job(cores), key=lambda name: own_cpus.isdisjoint(cores[name]))
        names = own_first[:_MOST_CORES]
        while len(names) < _MOST_CORES and (free := claim.take(cores, 1)):
            names += free
        if len(names) < 2:
            yield None
            return
        supervisor = stack.enter_context(contextlib.closing(make_supervisor(device.with_cores(len(names)))))
        supervisor.spread_over([cores[name][0] for name in names])
        yield supervisor
