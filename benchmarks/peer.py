"""Runs Kernel Tuner on one of our workloads, with the same source, space, inputs and check. It prints its results."""

import json
import os
import pickle
import random
import subprocess
import sys
import tempfile
import time
from datetime import datetime

import numpy as np
from common import TimedJob

TIMED_CALL = """
#include <time.h>
extern "C" float timed(int n, float *x, float *y) {{
    timespec a, b;
    clock_gettime(CLOCK_MONOTONIC, &a);
    {function}(n, x, y);
    clock_gettime(CLOCK_MONOTONIC, &b);
    return (b.tv_sec - a.tv_sec) * 1e3f + (b.tv_nsec - a.tv_nsec) / 1e6f;
}}
"""


def describe(instance, configs):
    """Return what Kernel Tuner needs to know of a workload, as plain values."""
    # Kernel Tuner's process runs this file too, and must not pay for importing tunefleet.
    from measuring import dataset_of

    workload = instance.workload
    data = dataset_of(instance)
    plan = instance.plan(configs[0])
    (launch,) = plan.launches
    outputs = {name: np.zeros_like(expected) for name, expected in data.expected.items()}
    values = plan.scalars | data.inputs | outputs
    fixed = "".join(f"#define {name} {value}\n" for name, value in plan.defines.items() if name not in configs[0])
    return {
        "language": workload.kernel.language,
        "function": launch.function,
        "source": fixed + "\n".join(map(workload.bundle.text, workload.kernel.sources)),
        "flags": list(plan.flags),
        "arguments": [values[name] for name in launch.arguments],
        "answer": [data.expected.get(name) for name in launch.arguments],
        "atol": 1e-3 * max(data.scales.values()),
        "names": list(configs[0]),
        "sizes": {tuple(config.values()): instance.plan(config).launches[0].global_size for config in configs},
    }


def run_peer(instance, configs, strategy="brute_force", seed=0, until=(), threads=None, evaluations=None):
    """Run Kernel Tuner from cold caches. The search ends with the first config whose values are in `until`."""
    problem = describe(instance, configs) | {"strategy": strategy, "seed": seed, "until": set(until)}
    problem["evaluations"] = evaluations
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"POCL_CACHE_DIR": folder, "XDG_CACHE_HOME": folder}
        if threads:
            environment["POCL_MAX_PTHREAD_COUNT"] = str(threads)
        started = time.time()
        done = subprocess.run(
            [sys.executable, os.path.abspath(__file__)],
            input=pickle.dumps(problem), stdout=subprocess.PIPE, cwd=folder, env=environment, check=True,
        )  # fmt: skip
        seconds = time.time() - started
    trials = json.loads(done.stdout.splitlines()[-1])
    for trial in trials:
        trial["at"] -= started
    return TimedJob(seconds, trials, start_up=[])


def system_platform():
    """Return the number of the first OpenCL platform that is not the PoCL from PyPI."""
    import pyopencl

    is_from_pypi = ["3.0-rc2" in platform.version for platform in pyopencl.get_platforms()]
    return is_from_pypi.index(min(is_from_pypi))


def kernel_options(problem):
    """Return the arguments of `tune_kernel` that differ by language."""
    function = problem["function"]
    if problem["language"] == "c":
        source = problem["source"] + TIMED_CALL.format(function=function)
        return {"lang": "C", "kernel_name": "timed", "kernel_source": source}
    return {
        "lang": "OpenCL",
        "kernel_name": function,
        "kernel_source": problem["source"],
        "platform": system_platform(),
        "grid_div_x": ["block_size_x"],
    }


def tune(problem):
    from kernel_tuner import tune_kernel

    names = problem["names"]
    sizes = problem["sizes"]

    def key_of(config):
        return tuple(config[name] for name in names)

    def trial_of(result, at):
        return {"at": at, "time_ms": result["time"], "config": {name: result[name] for name in names}}

    def is_valid(config):
        return key_of(config) in sizes

    def stop_if_found(result):
        if key_of(result) in problem["until"]:
            print_trials([trial_of(result, time.time())])
            os._exit(0)
        return 0

    options = kernel_options(problem)
    parameters = {name: sorted({key[number] for key in sizes}) for number, name in enumerate(names)}
    if options["lang"] == "OpenCL":
        parameters.setdefault("block_size_x", [1])
    if len(sizes) < np.prod([len(values) for values in parameters.values()]):
        options["restrictions"] = is_valid
    if problem["evaluations"]:
        options["strategy_options"] = {"max_fevals": problem["evaluations"]}
    if problem["until"]:
        options |= {"metrics": {"found": stop_if_found}, "strategy_options": {"max_fevals": len(sizes)}}
    random.seed(problem["seed"])
    np.random.seed(problem["seed"])
    results, _ = tune_kernel(
        problem_size=lambda config: sizes[key_of(config)] or 1, arguments=problem["arguments"], tune_params=parameters,
        answer=problem["answer"], atol=problem["atol"], compiler_options=problem["flags"],
        strategy=problem["strategy"], quiet=True, **options,
    )  # fmt: skip
    timed = [result for result in results if isinstance(result.get("time"), float)]
    return [trial_of(result, datetime.fromisoformat(result["timestamp"]).timestamp()) for result in timed]


def print_trials(trials):
    print(json.dumps(trials, default=int), flush=True)


if __name__ == "__main__":
    print_trials(tune(pickle.load(sys.stdin.buffer)))
