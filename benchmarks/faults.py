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
from collections import Counter
from contextlib import closing
from pathlib import Path

from common import cold, print_table

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from clusters import ACTOR, CHILD, Cluster, Tree, send
from commands import TUNE, searched, wait_for, write_workload

# The code depends on V only through KIND, so trials are many and their true statuses are known.
FAULTS = "if (KIND == 1) y[i] += 1;\nif (KIND == 2) y[get_global_size(0)] = 1;"
TRUTH = {1: "wrong_result", 2: "memory_error"}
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

    def __init__(self, cluster, workload, store, seed):
        self._cluster = cluster
        self._store = store
        self._draw = random.Random(seed)
        self._nodes = [cluster.add(), cluster.add()]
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
            self._nodes[self._nodes.index(node)] = self._cluster.add()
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed
    faults = list(Counter(WEIGHTS).elements())
    random.Random(seed).shuffle(faults)
    os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(16)
    with cold() as store, tempfile.TemporaryDirectory() as folder, closing(Cluster(jobs=False)) as cluster:
        workload = write_workload(folder, 100_000, FAULTS)
        text = workload.read_text().replace("n = 256", "n = 1048576")
        workload.write_text(text.replace("[problem]", 'defines.KIND = "V % 97 if V % 97 < 3 else 0"\n[problem]'))
        job = FaultyJob(cluster, workload, store, seed)
        for fault in faults:
            job.strike(fault)
        job.await_progress()
        last = max(map(value_of, searched(store)))
        job.end(last)
        trials = [(value_of(row), row["status"]) for row in searched(store)]
    tried = {value for value, _ in trials}
    lost = len(set(range(last + 1)) - tried)
    duplicated = len(trials) - len(tried)
    misjudged = [(value, status) for value, status in trials if status != TRUTH.get(value % 97, "ok")]
    header = ["Faults", "Trials", "Lost", "Duplicated", "Misjudged"]
    print_table(header, [[len(faults), len(trials), lost, duplicated, misjudged or 0]])
    sys.exit(bool(lost or duplicated or misjudged))


if __name__ == "__main__":
    main()
