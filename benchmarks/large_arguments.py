"""Measures what large arguments cost: a job's peak memory, and the time of one trial's checks."""

import argparse
import contextlib
import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
from common import cold, on_one_core, print_table
from measuring import instance_here

from tunefleet.devices import protocol
from tunefleet.devices.backend import Context
from tunefleet.devices.deadline import StepWatch
from tunefleet.devices.host.array_files import link_or_copy
from tunefleet.devices.trial.buffers import Buffers
from tunefleet.devices.trial.guarded import Layout
from tunefleet.devices.trial.main import Server
from tunefleet.devices.user_code.data_maker import DataMaker
from tunefleet.storage.cache_folder import cache_folder
from tunefleet.workloads.dataset import Draw

TRIALS = 5
SIZES = {"float": 4, "int": 4, "unsigned char": 1}
DTYPES = {"float": "float32", "int": "int32", "unsigned char": "uint8"}
HEADS = {
    "opencl": "#define GLOBAL __global\n#define EACH long i = get_global_id(0); if (i < n)\n__kernel",
    "c": "#define GLOBAL\n#define EACH for (long i = 0; i < n; i++)\n",
}
LAUNCH = 'launch = { global = ["(n + 255) // 256 * 256"], local = [256] }'


@dataclass(frozen=True)
class Kind:
    """With `access` out, it has `x` and `y`, of one size. With inout, it has only `y`.

    A reference for floats rounds in another way than the kernel, so the two differ in their last bits.
    """

    element: str
    access: str
    has_reference: bool = True

    def __str__(self):
        arrays = {"out": "in and out", "inout": "inout"}[self.access]
        return f"{DTYPES[self.element]}, {arrays}" + ("" if self.has_reference else ", no reference")

    def write(self, folder, language, size):
        names = {"out": ["x", "y"], "inout": ["y"]}[self.access]
        count = size // len(names) // SIZES[self.element] - 3  # It does not fill whole pages.
        step = "{0} * 0.3f + 1" if self.element == "float" else "{0} * 3 + 1"
        answer = "{0} / 10 * 3 + 1" if self.element == "float" else "{0} * 3 + 1"
        formals = ", ".join(f"GLOBAL {self.element} *{name}" for name in names)
        source = Path(folder, {"opencl": "large.cl", "c": "large.c"}[language])
        body = f"EACH y[i] = {step.format(names[0] + '[i]')};"
        source.write_text(f"{HEADS[language]} void large(long n, {formals}) {{ {body} }}\n")
        Path(folder, "answer.py").write_text(f"def answer({names[0]}): return {answer.format(names[0])}\n")
        accesses = {"x": "in", "y": self.access}
        arrays = [
            f'{{ name = "{name}", type = "{DTYPES[self.element]}", shape = ["n"], access = "{accesses[name]}" }}'
            for name in names
        ]
        path = Path(folder, "large.toml")
        path.write_text(f"""
            kernel = {{ source = "{source.name}", function = "large" }}
            problem.n = {count}
            space.parameters.UNUSED = [0, 1]
            arguments = [{{ name = "n", type = "int64", value = "n" }}, {", ".join(arrays)}]
            {LAUNCH if language == "opencl" else ""}
            {'check.reference = "answer.py:answer"' if self.has_reference else ""}""")
        return path


KINDS = [
    Kind("float", "out"),
    Kind("float", "out", has_reference=False),
    Kind("unsigned char", "out"),
    Kind("float", "inout"),
    Kind("int", "inout", has_reference=False),
]


def held(job):
    """Return the PSS of a job's worker, with its children and their runners, and of all the job's processes."""
    sizes = {}
    workers = set()
    for process in [job, *job.children(recursive=True)]:
        with contextlib.suppress(psutil.Error):
            command = " ".join(process.cmdline())
            if "WorkerActor" in command or "devices.trial.main" in command:
                workers |= {process, *process.children(recursive=True)}
            sizes[process] = process.memory_full_info().pss
    return np.array([sum(sizes.get(process, 0) for process in workers), sum(sizes.values())])


def peak_memory(path, options):
    """Run a whole job: search, audit and final."""
    peak = np.zeros(2)
    with cold() as store, tempfile.TemporaryFile("w+") as log:
        command = [sys.executable, "-m", "tunefleet", "submit", path, "--store", store, "--workers=1", *options]
        job = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=log)
        while job.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                now = held(job)
                if (now > peak).any():  # Pages count twice if a process maps them while we read, so look again.
                    peak = np.maximum(peak, np.minimum(now, held(job)))
            time.sleep(0.1)
        if job.returncode:
            log.seek(0)
            sys.exit(log.read())
    return peak


def memory_row(language, kind, size, options):
    with tempfile.TemporaryDirectory() as folder:
        peak = peak_memory(kind.write(folder, language, size), options)
    return [f"{ratio:.2f}" for ratio in peak / size]


def timed(owner, name, spent):
    method = getattr(owner, name)

    def with_clock(*arguments):
        began = time.process_time()
        result = method(*arguments)
        spent.append(time.process_time() - began)
        return result

    return mock.patch.object(owner, name, with_clock)


def open_case(path, folder):
    """Return a function that serves requests in this process, as a worker's child would."""
    instance, device = instance_here(path)
    with contextlib.closing(DataMaker(instance.workload, 600)) as maker:
        dataset = maker.make(Draw(instance.problem, 0)).result()
        for file in dataset.folder.iterdir():
            link_or_copy(file, folder / file.name)
    case = protocol.Case(instance, folder, protocol.TimeLimits(), dataset.scales)
    server = Server(
        instance.workload.language, Context(cache_folder(), StepWatch(), 1, instance.workload.device_language)
    )
    server.respond(protocol.Attach(device, prove=False))
    server.respond(protocol.Open(case))
    if not dataset.expected:
        server.respond(protocol.TakeAnswer({"UNUSED": 0}))
    return lambda request: server.respond(request).reply


def check_copies(language, kind, size):
    """Time every reset and every verification of a full trial, and after each trial a copy of as many bytes.

    Both are processor time, which leaves out what other processes take.
    """
    source = np.ones(size, np.uint8)
    target = source.copy()
    ratios = []
    with tempfile.TemporaryDirectory() as folder, on_one_core():
        ask = open_case(kind.write(folder, language, size), Path(folder))
        for _ in range(1 + TRIALS):
            spent = []
            with timed(Layout, "reset", spent), timed(Buffers, "verify", spent):
                result = ask(protocol.Measure({"UNUSED": 0}))
            assert result.ok and result.extra["warm_up_ms"], result  # So it was checked again after its timing.
            began = time.process_time()
            np.copyto(target, source)
            ratios.append(sum(spent) / (time.process_time() - began))
    return [f"{statistics.median(ratios[1:]):.1f}", f"{ratios[0]:.1f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["memory", "time"])
    parser.add_argument("--mib", type=int, default=1024, help="the size of all arguments together, at least 32")
    parser.add_argument("--no-ray", action="store_true")
    given = parser.parse_args()
    size = given.mib << 20
    cases = itertools.product(HEADS, KINDS)
    if given.what == "memory":
        options = ["--no-ray"] * given.no_ray
        rows = ([language, kind, *memory_row(language, kind, size, options)] for language, kind in cases)
        print_table(["Language", "Arguments", "Worker", "Whole job"], rows)
    else:
        rows = ([language, kind, *check_copies(language, kind, size)] for language, kind in cases)
        print_table(["Language", "Arguments", "Checks, in copies", "In the first trial"], rows)
