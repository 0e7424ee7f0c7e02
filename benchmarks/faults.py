"""Kills and freezes children, actors, nodes and the driver of a job on a real cluster, then audits its store."""

import argparse
import json
import os
import random
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from unittest import mock

from common import cold, print_table

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from clusters import ACTOR, CHILD, Cluster, Tree, send
from commands import TUNE, searched, wait_for
from folders import ROOT

# The code depends on V only through KIND, so trials are many and their true statuses are known.
_BODY = "y[i] = 2 * x[i] + (KIND == 1); if (KIND == 2) y[N] = 1;"
SOURCES = {
    "opencl": (
        ".cl",
        "__kernel void run(__global const float *x, __global float *y) { int i = get_global_id(0); BODY }",
    ),
    "cuda": (".cu", "__global__ void run(const float *x, float *y) { int i = blockIdx.x * 16 + threadIdx.x; BODY }"),
    "c": (".c", "void run(const float *x, float *y) { for (int i = 0; i < N; i++) { BODY } }"),
    "python": (".py", "def run(x, y, V):\n    y[:] = 2 * x + (V % 17 == 1)\n    if V % 17 == 2: x[0] = 7"),
    "command": (".sh", "[ $1 = 2 ] && kill -SEGV $$; echo kind $1"),
}
WEIGHTS = {
    "kill a child": 12,
    "kill an actor": 10,
    "kill a node": 3,
    "kill the driver": 2,
    "freeze a child": 8,
    "freeze an actor": 6,
    "freeze a node": 6,
    "freeze an actor for 15 s": 1,
    "freeze a node for 15 s": 2,
}


def write_workload(folder, language):
    suffix, source = SOURCES[language]
    Path(folder, f"run{suffix}").write_text(source.replace("BODY", _BODY))
    Path(folder, "twice.py").write_text("def twice(x):\n    return 2 * x")
    lines = ['space.parameters.V = "range(100000)"', 'derived.KIND = "V % 17 if V % 17 < 3 else 0"']
    if language == "command":
        lines.append('command = { run = ["sh", "run.sh", "{KIND}"], expect = "kind 0" }')
    else:
        macros = "" if language == "python" else ', defines = { KIND = "KIND", N = "n" }'
        lines += [
            f"problem.n = {1 << 10 if language == 'cuda' else 1 << 20}",
            f'kernel = {{ source = "run{suffix}", function = "run"{macros} }}',
            'check.reference = "twice.py:twice"',
            'arguments = [{ name = "x", type = "float", shape = "n" },',
            '    { name = "y", type = "float", shape = "n", access = "out" }]',
        ]
    if language in ("opencl", "cuda"):
        lines.append('launch = { global = ["n"], local = [16] }')
    path = Path(folder, "faulty.toml")
    path.write_text("\n".join(lines))
    return path


def true_status(value, language):
    return {1: "wrong_result", 2: "crashed" if language == "command" else "memory_error"}.get(value % 17, "ok")


def value_of(row):
    return json.loads(row["config"])["V"]


def targets_of(fault, node):
    if "child" in fault:
        return node.members(CHILD)
    if "actor" in fault:
        return node.members(ACTOR)
    return node.members("")


class FaultyJob:
    """A job on two worker nodes, which can be struck by the faults above."""

    def __init__(self, cluster, workload, store, seed, node_options):
        self._add_node = partial(cluster.add, *node_options)
        self._store = store
        self._draw = random.Random(seed)
        self._nodes = [self._add_node(), self._add_node()]
        self._driver = self._tune(
            "submit", workload, "--budget=all", "--strategy=exhaustive", "--address", cluster.address
        )

    def _tune(self, *arguments):
        return Tree([*TUNE, *arguments, "--store", self._store], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def await_progress(self):
        before = len(searched(self._store))
        wait_for(lambda: len(searched(self._store)) > before)

    def _busy_nodes(self):
        return [node for node in self._nodes if node.members(CHILD)]

    def strike(self, fault):
        self.await_progress()
        time.sleep(self._draw.uniform(0, 0.5))
        node = self._draw.choice(wait_for(self._busy_nodes))
        targets = targets_of(fault, node)
        if fault == "kill the driver":
            self._driver.kill()
            self._driver = self._tune("resume")
        elif fault == "kill a node":
            node.kill()
            self._nodes[self._nodes.index(node)] = self._add_node()
        elif fault.startswith("kill"):
            send(targets, signal.SIGKILL)
        else:
            send(targets, signal.SIGSTOP)
            frozen_s = 15 if fault.endswith("15 s") else self._draw.uniform(0.2, 3)
            time.sleep(frozen_s)
            send(targets, signal.SIGCONT)

    def end(self, last):
        """Go on without faults until every config up to the furthest one so far has had its turn."""
        due = set(range(last + 1))
        wait_for(lambda: due <= set(map(value_of, searched(self._store))))
        self._driver.process.send_signal(signal.SIGINT)
        self._driver.process.wait()


def audit(language, count, seed):
    """Return a row of the table."""
    faults = random.Random(seed).sample(
        list(WEIGHTS), count, counts=[each * -(-count // 50) for each in WEIGHTS.values()]
    )
    with cold() as store, tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ):
        node_options = []
        if language == "cuda":
            subprocess.run(
                [ROOT / "scripts/cuda-standin", folder], env=os.environ | {"PYTHON": sys.executable}, check=True
            )
            os.environ["LD_LIBRARY_PATH"] = folder
            node_options = ["--gpus=1"]
        with closing(Cluster(jobs=False)) as cluster:
            job = FaultyJob(cluster, write_workload(folder, language), store, seed, node_options)
            for fault in faults:
                job.strike(fault)
            job.await_progress()
            last = max(map(value_of, searched(store)))
            job.end(last)
        trials = [(value_of(row), row["status"]) for row in searched(store)]
    tried = {value for value, _ in trials}
    lost = len(set(range(last + 1)) - tried)
    misjudged = [(value, status) for value, status in trials if status != true_status(value, language)]
    return [language, count, len(trials), lost, len(trials) - len(tried), misjudged or 0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("languages", nargs="*", default=list(SOURCES), help="cuda runs on the stand-in driver")
    parser.add_argument("--faults", type=int, default=50, help="for each language")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(16)
    rows = [audit(each, options.faults, options.seed + place) for place, each in enumerate(options.languages)]
    print_table(["Back end", "Faults", "Trials", "Lost", "Duplicated", "Misjudged"], rows)
    sys.exit(any(any(row[3:]) for row in rows))


if __name__ == "__main__":
    main()
