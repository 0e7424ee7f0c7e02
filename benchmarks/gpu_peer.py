"""Runs Kernel Tuner on a sample of kernels/heavy-cuda.toml, in a process of its own and from cold caches."""

import json
import os
import pickle
import subprocess
import sys
import tempfile
from datetime import datetime


def run_peer(problem, count):
    """Return this many trials of what `peer.describe` has described. With none, the process only loads its modules."""
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            [sys.executable, os.path.abspath(__file__), str(count)],
            input=pickle.dumps(problem),
            stdout=subprocess.PIPE,
            cwd=folder,
            env=os.environ | {"CUDA_CACHE_PATH": folder},
        )
    if done.returncode:
        sys.exit(f"Kernel Tuner has failed. {done.stdout.decode()}")
    return json.loads(done.stdout.splitlines()[-1])


def tune(problem, count):
    import kernel_tuner.backends.nvcuda

    keys = problem["sizes"]
    parameters = {name: sorted({key[number] for key in keys}) for number, name in enumerate(problem["names"])}
    if not count:
        return []
    results, _ = kernel_tuner.tune_kernel(
        kernel_name=problem["function"],
        kernel_source=problem["source"],
        problem_size=int(problem["arguments"][0]),
        arguments=problem["arguments"],
        tune_params=parameters,
        grid_div_x=["block_size_x", "TILE"],
        answer=problem["answer"],
        atol=problem["atol"],
        lang="NVCUDA",
        compiler_options=problem["flags"],
        strategy="random_sample",
        strategy_options={"max_fevals": count},
        quiet=True,
    )
    timed = [result for result in results if isinstance(result.get("time"), float)]
    return [{"at": datetime.fromisoformat(result["timestamp"]).timestamp()} for result in timed]


if __name__ == "__main__":
    print(json.dumps(tune(pickle.load(sys.stdin.buffer), int(sys.argv[1]))))
