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


def run_peer(instance, configs, strategy="brute_force", seed=0, until=(), threads=None):
    """Return the seconds from start to finish, and each trial's moment, config and milliseconds. Caches are cold.

    The search ends with the first config whose values are in `until`.
    """
    from common import dataset_of

    workload, data, plan = instance.workload, dataset_of(instance), instance.plan(configs[0])
    (launch,) = plan.launches
    values = plan.scalars | data.inputs | {name: np.zeros_like(each) for name, each in data.expected.items()}
    fixed = "".join(f"#define {name} {value}\n" for name, value in plan.defines.items() if name not in configs[0])
    problem = {
        "language": workload.kernel.language,
        "function": launch.function,
        "source": fixed + "\n".join(map(workload.bundle.text, workload.kernel.sources)),
        "flags": list(plan.flags),
        "arguments": [values[name] for name in launch.arguments],
        "answer": [data.expected.get(name) for name in launch.arguments],
        "atol": 1e-3 * max(data.scales.values()),
        "names": list(configs[0]),
        "sizes": {tuple(each.values()): instance.plan(each).launches[0].global_size for each in configs},
        "search": (strategy, seed, set(until)),
    }
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"POCL_CACHE_DIR": folder, "XDG_CACHE_HOME": folder}
        environment |= {"POCL_MAX_PTHREAD_COUNT": str(threads)} if threads else {}
        started = time.time()
        done = subprocess.run(
            [sys.executable, os.path.abspath(__file__)],
            input=pickle.dumps(problem), stdout=subprocess.PIPE, cwd=folder, env=environment, check=True,
        )  # fmt: skip
        seconds = time.time() - started
    return seconds, [(at - started, config, ms) for at, config, ms in json.loads(done.stdout.splitlines()[-1])]


def tune(problem):
    from kernel_tuner import tune_kernel

    names, sizes, (strategy, seed, until) = problem["names"], problem["sizes"], problem["search"]
    parameters = {name: sorted({key[number] for key in sizes}) for number, name in enumerate(names)}
    function, source, extra = problem["function"], problem["source"], {}
    if problem["language"] == "c":
        function, source, extra = "timed", source + TIMED_CALL.format(function=function), {"lang": "C"}
    else:
        import pyopencl

        platforms = [each.version for each in pyopencl.get_platforms()]
        system = min(range(len(platforms)), key=lambda number: "3.0-rc2" in platforms[number])
        extra = {"lang": "OpenCL", "platform": system, "grid_div_x": ["block_size_x"]}
        parameters.setdefault("block_size_x", [1])
    if len(sizes) < np.prod([len(each) for each in parameters.values()]):

        def is_valid(config):
            return tuple(config[name] for name in names) in sizes

        extra["restrictions"] = is_valid
    if until:

        def stop_if_found(config):
            if (key := tuple(config[name] for name in names)) in until:
                print(
                    json.dumps([(time.time(), dict(zip(names, key, strict=True)), config["time"])], default=int),
                    flush=True,
                )
                os._exit(0)
            return 0

        extra |= {"metrics": {"found": stop_if_found}, "strategy_options": {"max_fevals": len(sizes)}}
    random.seed(seed)
    np.random.seed(seed)
    results, _ = tune_kernel(
        function, source, lambda config: sizes[tuple(config[name] for name in names)] or 1, problem["arguments"],
        parameters, answer=problem["answer"], atol=problem["atol"], compiler_options=problem["flags"],
        strategy=strategy, quiet=True, **extra,
    )  # fmt: skip
    return [
        (datetime.fromisoformat(each["timestamp"]).timestamp(), {name: each[name] for name in names}, each["time"])
        for each in results
        if isinstance(each.get("time"), float)
    ]


if __name__ == "__main__":
    print(json.dumps(tune(pickle.load(sys.stdin.buffer)), default=int))
