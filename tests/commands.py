"""Runs `python -m tunefleet` as a user would, and watches the processes that it starts."""

import contextlib
import io
import json
import subprocess
import sys
import time
import uuid
import warnings
from pathlib import Path
from unittest import mock

import psutil

from tunefleet.cli.app import main
from tunefleet.storage.store import Store

TUNE = (sys.executable, "-m", "tunefleet")
PATIENCE_S = 120

_WORKLOAD = """
[kernel]
source = "twice.cl"
function = "twice"
[problem]
n = 256
offset = 0
[space.parameters]
V = "range({configs})"
[launch]
global = ["n"]
local = [16]
[[arguments]]
name = "x"
type = "float32"
shape = ["n"]
[[arguments]]
name = "y"
type = "float32"
shape = ["n"]
access = "out"
[check]
reference = "twice.py:twice"
[work]
flops = "n"
"""


def write_workload(folder, configs=1000, fault="", cold=False):
    """Write a workload with one parameter, V. A `cold` one misses the build cache, so that its job takes a while."""
    folder = Path(folder)
    salt = f"__constant int salt_{uuid.uuid4().hex} = V;" if cold else ""
    (folder / "twice.cl").write_text(
        f"{salt}\n__kernel void twice(__global const float *x, __global float *y) {{\n"
        f"int i = get_global_id(0);\ny[i] = 2 * x[i];\n{fault}\n}}\n"
    )
    (folder / "twice.py").write_text("def twice(x):\n    print('the reference speaks')\n    return {'y': 2 * x}\n")
    (folder / "twice.toml").write_text(_WORKLOAD.format(configs=configs))
    return folder / "twice.toml"


def tune(*arguments, code=0, **options):
    done = subprocess.run([*TUNE, *map(str, arguments)], capture_output=True, text=True, timeout=PATIENCE_S, **options)
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def tune_json(*arguments, **options):
    return json.loads(tune(*arguments, "--json", **options).stdout)


def tune_here(*arguments, code=0):
    """Run a command in this process, which saves the second that Python and the imports take.

    Signals, and what child processes print, show only with `tune`.
    """
    words = ["tune", *map(str, arguments)]
    stdout = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    stderr = io.StringIO()
    with (
        mock.patch.object(sys, "argv", words),
        mock.patch.object(sys, "excepthook"),
        mock.patch("signal.signal"),
        warnings.catch_warnings(),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
    ):
        try:
            main()
        except SystemExit as exited:
            returncode = exited.code
    done = subprocess.CompletedProcess(words, returncode, stdout.buffer.getvalue().decode(), stderr.getvalue())
    assert done.returncode == code, done.stdout + done.stderr
    return done


def tune_here_json(*arguments, code=0):
    return json.loads(tune_here(*arguments, "--json", code=code).stdout)


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


def searched(store="tune-results"):
    return Store(store).rows("trials", phase="search")


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Running:
    """A command in the background. `seen` holds every descendant that was noticed while a test waited."""

    def __init__(self, *arguments, **options):
        self.process = subprocess.Popen(
            [*TUNE, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
        )
        self.seen = set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    def descendants(self, named=""):
        found = []
        with contextlib.suppress(psutil.NoSuchProcess):
            for process in psutil.Process(self.process.pid).children(recursive=True):
                self.seen.add(process)
                with contextlib.suppress(psutil.Error):
                    if named in " ".join(process.cmdline()):
                        found.append(process)
        return found

    def until(self, condition):
        def met():
            assert self.process.poll() is None, self.process.communicate()
            value = condition()
            self.descendants()
            return value

        return wait_for(met)

    def finish(self, code=0):
        stdout, stderr = self.process.communicate(timeout=PATIENCE_S)
        assert self.process.returncode == code, stdout + stderr
        assert "Traceback" not in stderr, stderr
        return subprocess.CompletedProcess(self.process.args, code, stdout, stderr)

    def survivors(self):
        return [process for process in self.seen if is_alive(process)]
