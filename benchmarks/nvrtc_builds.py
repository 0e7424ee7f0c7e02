"""Times NVRTC's builds alone, as a GPU's worker has them made ahead, on one core and on two. It needs no driver."""

import argparse
import random
import sys
import tempfile
import threading
import time
from contextlib import closing
from functools import partial
from pathlib import Path

from targets import Targets

import tunefleet
from tunefleet.devices.host.cpu import physical_cores
from tunefleet.devices.protocol import Build, Case, TimeLimits
from tunefleet.devices.worker.background_builds import BackgroundBuilds
from tunefleet.devices.worker.supervisor import Supervisor
from tunefleet.inspection import target_device
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.spaces import build_space

WORKLOAD = Path(__file__).parent / "kernels" / "heavy-cuda.toml"


def seconds_to_build(instance, device, configs, cpus):
    """The cache starts empty, and the start of the child processes counts."""
    limits = TimeLimits()
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as scratch:
        case = Case(instance.for_workers(), Path(scratch), limits)
        make_supervisor = partial(Supervisor, device, Path(cache), Path(scratch), threading.Event())
        started = time.perf_counter()
        with closing(BackgroundBuilds(make_supervisor, cpus)) as builders:
            builds = [builders.submit(case, Build(config)) for config in configs]
            results = [build.result().result for build in builds]
            seconds = time.perf_counter() - started
    built = len([result for result in results if result and result.ok])
    if built != len(configs):
        sys.exit(f"Only {built} of {len(configs)} configs were built. `tune check --target` says why.")
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", default=WORKLOAD)
    parser.add_argument("--configs", type=int, default=40)
    parser.add_argument("--target", default="sm_90")
    options = parser.parse_args()
    cpus = [siblings[0] for siblings in physical_cores().values()]
    if len(cpus) < 2:
        sys.exit("This needs two physical cores.")
    workload = tunefleet.load_workload(options.workload)
    device = target_device(workload, options.target)
    instance = Instance(workload, dict(workload.problem), device.facts)
    configs = random.Random(0).sample(list(build_space(instance)), options.configs)

    seconds_to_build(instance, device, configs[:1], cpus[:1])  # Neither run should pay for reading NVRTC from disk.
    targets = Targets()
    on_one = seconds_to_build(instance, device, configs, cpus[:1])
    targets.show(f"{len(configs)} builds on one core", on_one, "s")
    on_two = seconds_to_build(instance, device, configs, cpus[:2])
    targets.show(f"{len(configs)} builds on two cores", on_two, "s")
    targets.judge("Speed-up", on_one / on_two, least=1.7)
    targets.exit_if_missed()


if __name__ == "__main__":
    main()
