"""Fills stores through the real job, with pretend workers whose times are known."""

import contextlib
from contextlib import contextmanager
from dataclasses import replace
from queue import SimpleQueue
from unittest import mock

import tunefleet
from tunefleet.cluster.job.job import Job
from tunefleet.cluster.pool.transport import Surveyed
from tunefleet.core.results import Result, Status
from tunefleet.devices.device import Device, Node
from tunefleet.devices.worker.messages import Ready
from tunefleet.devices.worker.study_state import Assignment
from tunefleet.devices.worker.this_machine import ThisMachine
from tunefleet.search.messages import Effort, Evaluated, Finalist, FinalOrder, FinalResults, Lease
from tunefleet.workloads.facts import DeviceFacts


def named(device):
    return device if isinstance(device, Device) else Device("opencl", "0", "driver", DeviceFacts(name=device))


def _result(outcome, instance, config, with_edges):
    for edge in instance.edges() if with_edges else ():
        if not (result := _result(outcome, edge, config, False)).ok:
            return replace(result, extra={"edge_problem": edge.problem})
    found = outcome(instance.facts.name, instance.problem, config)
    if isinstance(found, Result):
        return found
    samples = tuple(found * (1 + number % 5 / 1000) for number in range(20))
    return Result(Status.OK, samples_ms=samples, compile_ms=1.0, wall_ms=2.0)


class PretendTransport:
    def __init__(self, devices, outcome):
        self.news, self._outcome, self._instances = SimpleQueue(), outcome, {}
        for number, each in enumerate(devices):
            device = named(each)
            self.news.put(Node(*[f"node{number}"] * 3, 2, (device,)))
        self.news.put(Surveyed())

    def start(self, spec):
        self.news.put(Ready(spec.name, (0,), gpu=""))

    def _result(self, study, config, with_edges=False):
        instance = self._instances[study]
        return _result(self._outcome, instance, config, with_edges)

    def post(self, worker, message):
        if isinstance(message, Assignment):
            self._instances[message.study] = message.instance
        elif isinstance(message, Lease):
            for task in message.tasks:
                self.news.put(Evaluated(worker, task.id, self._result(message.study, task.config), 8))
        elif isinstance(message, FinalOrder):
            results = (self._result(message.study, each, not message.heat_s) for each in message.configs)
            self.news.put(FinalResults(worker, tuple(Finalist(each, 10) for each in results)))

    def stop(self, worker):
        pass

    def ask(self, demand):
        pass

    def close(self):
        pass


@contextlib.contextmanager
def pretend_cluster(devices, outcome):
    with (
        mock.patch.object(Job, "_connect", lambda self: PretendTransport(devices, outcome)),
        mock.patch("tunefleet.tuning._head_start", lambda *_: contextlib.nullcontext()),
    ):
        yield


def pretend(workload, outcome, problem=None, devices=("alpha",), **options):
    """`outcome` gets a device's name, a problem and a config. It returns milliseconds or a result."""
    with pretend_cluster(devices, outcome):
        return tunefleet.submit(workload, problem, **{"budget": "all", "strategy": "exhaustive"} | options)


@contextmanager
def pretend_machine(device, outcome=lambda device, problem, config: 1.0):
    """Have lookups find this device here, and get these outcomes from it. Yields the checks that they have run."""
    checks = []

    def evaluate(instance, config, default, seed, effort):
        checks.append((instance.problem, config))
        return _result(outcome, instance, config, effort is Effort.AUDIT)

    worker = mock.Mock(evaluate=evaluate, built_from={}, data_from=lambda workload: {})
    with (
        mock.patch.object(ThisMachine, "devices", [named(device)]),
        mock.patch.object(ThisMachine, "probe_again", lambda self: False),
        mock.patch("tunefleet.verifying.SingleWorker", lambda *_: worker),
    ):
        yield checks


def write_tiled(folder, name="tiled", values='["plain", "fancy"]'):
    """Write a workload whose kernel is wrong unless TILE divides n, though its constraint asks for less."""
    (folder / "tiled.cl").write_text("""
        __kernel void tiled(int n, __global float *y) {
            const int first = get_global_id(0) * TILE;
            for (int i = first; first + TILE <= n && i < first + TILE; i++) y[i] = i + HALF - n / 2;
        }""")
    (folder / "tiled.py").write_text("def tiled(n): return range(n)")
    (folder / "tiled.toml").write_text(f"""
        name = {name!r}
        kernel = {{ source = "tiled.cl", function = "tiled", defines.HALF = "n // 2" }}
        problem.n = 1024
        derived.groups = "ceil_div(n, TILE)"
        space = {{ parameters = {{ TILE = [1, 4, 16, 64], STYLE = {values} }}, constraints = "4 * TILE <= n" }}
        launch = {{ global = ["groups"], local = ["8 if n > 100 else 2"] }}
        arguments = [
            {{ name = "n", type = "int", value = "n" }},
            {{ name = "y", type = "float", shape = ["n"], access = "out" }},
        ]
        check.reference = "tiled.py:tiled"
        work.bytes = "4 * n"
        """)
    return folder / "tiled.toml"


def by_size(device, problem, config):
    """On alpha, the best TILE is n / 16. On any other device it is 4."""
    ideal = problem["n"] / 16 if device == "alpha" else 4
    return 1 + max(config["TILE"] / ideal, ideal / config["TILE"]) + (config["STYLE"] != "plain") / 2
