"""Compares configs a second with Kernel Tuner's, from cold caches, on a CUDA kernel that is slow to build.

tunefleet evaluates the whole space. Kernel Tuner takes one config at a time, so a random sample gives its rate.
"""

import argparse
import statistics
import subprocess
import sys
from pathlib import Path

from common import rate, run_job
from gpu_peer import run_peer
from peer import describe
from targets import REHEARSAL_HELP, Targets, gpu_for

import tunefleet
from tunefleet.devices.host.cpu import physical_cores
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.spaces import build_space

WORKLOAD = Path(__file__).parent / "kernels" / "heavy-cuda.toml"
TINY_PROBLEM = {"n": 500, "taps": 16}


def our_job(problem, device, budget):
    values = [f"--problem={name}={value}" for name, value in problem.items()]
    try:
        job = run_job(WORKLOAD, *values, f"--budget={budget}", f"--device={device.uid}", "--no-ray")
    except subprocess.CalledProcessError as error:
        sys.exit(f"The job has failed. {error.stderr.decode()}")
    failed = [trial for trial in job.trials if trial["status"] not in ("ok", "pruned")]
    if failed:
        sys.exit(f"{len(failed)} trials have failed, such as {failed[0]['config']}: {failed[0]['message']}")
    return job


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int, default=24, help="how many configs Kernel Tuner evaluates")
    parser.add_argument("--rehearse", action="store_true", help=REHEARSAL_HELP)
    options = parser.parse_args()
    workload = tunefleet.load_workload(WORKLOAD)
    device = gpu_for(workload, options.rehearse)
    problem = TINY_PROBLEM if options.rehearse else dict(workload.problem)
    targets = Targets(options.rehearse)

    job = our_job(problem, device, 4 if options.rehearse else "all")
    # The first builds end all at once, so counting from the first trial, as for Kernel Tuner, would flatter us.
    worker_ready_at = job.start_up[-1]
    our_rate = len(job.trials) / (job.trials[-1]["at"] - worker_ready_at)
    print(f"{len(job.trials)} configs, on {len(physical_cores())} cores")
    targets.judge("Seconds for a build", statistics.median(trial["compile_ms"] for trial in job.trials) / 1e3, 0.3)
    targets.show("The whole job", job.seconds, "s")
    targets.show("tunefleet", our_rate, "configs/s")

    instance = Instance(workload, problem, device.facts)
    described = describe(instance, list(build_space(instance)))
    if options.rehearse:
        run_peer(described, 0)
        print("Kernel Tuner loads. It cannot run on the stand-in, and is left out.")
        return
    trials = run_peer(described, options.sample)
    if len(trials) < options.sample:
        sys.exit(f"Kernel Tuner has timed only {len(trials)} of {options.sample} configs.")
    targets.show("Kernel Tuner", rate(trials), "configs/s")
    targets.judge("Configs a second, over Kernel Tuner's", our_rate / rate(trials), least=5)
    targets.exit_if_missed()


if __name__ == "__main__":
    main()
