"""The contract that every back end must keep. Each test runs for every language in the table, in a real child."""

import errno
import os
import select

import kernels
import pytest
from kernels import write_workload

from tunefleet.core.errors import TuneError
from tunefleet.storage.cache_folder import cache_folder
from tunefleet.testing import contract
from tunefleet.workloads.languages import BUILT_IN

_LIKE_C = [name for name in BUILT_IN if name != "fortran"]
"""The bodies are C, or their like in Python. Fortran has the same faults in its own tests."""
_WITH_MEMORY = [pytest.param(name, marks=() if name in kernels.LANGUAGES else pytest.mark.slow) for name in _LIKE_C]
_COMMAND = pytest.param("command", marks=pytest.mark.slow)
for_every_language = pytest.mark.parametrize("language", [*_WITH_MEMORY, _COMMAND], indirect=True)
_BODIES = kernels.BODIES | {"DOUBLES": kernels.DOUBLES, "LATE": kernels.LATE}


class _OwnKernels:
    def workload(self, folder, language, names, **options):
        return write_workload(folder, {name: _BODIES[name] for name in names}, language, **options)


@pytest.mark.parametrize("language", _WITH_MEMORY, indirect=True)
class TestKernels(_OwnKernels, contract.MemoryChecks):
    pass


@pytest.mark.parametrize("language", [_COMMAND], indirect=True)
class TestCommands(_OwnKernels, contract.Checks):
    pass


@for_every_language
def test_a_build_that_never_ends_times_out_and_leaves_no_compiler(rig, language, tmp_path):
    os.mkfifo(pipe := tmp_path / "never.h")
    body = f'open("{pipe}")' if language == "python" else f'#include "{pipe}"'
    result = rig.open(write_workload(tmp_path, {"STUCK": body}, language), build_s=1)("STUCK")
    assert result.status == "timeout"
    assert "--build-timeout" in result.message
    assert not any(entry.is_dir() for entry in cache_folder().glob("builds/*")), "nothing would ever remove it"
    try:
        writer = os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)
    except OSError as error:
        assert error.errno == errno.ENXIO  # No process waits to read the header.
        return
    # One that was killed may take a moment to go. One that was not would go on reading.
    readers_gone = select.poll()
    readers_gone.register(writer, select.POLLERR)
    assert readers_gone.poll(60_000)
    os.close(writer)


FAULTY_DEVICE = """
import os
from tunefleet.devices.backend import TrialError
from tunefleet.devices.trial.launcher import Launcher
from tunefleet.core.results import Status

build, built = Launcher.build, []

def refuse(*_):
    raise TrialError(Status.LAUNCH_ERROR, "out of resources")

def faulty_build(self, config, reuse):
    plan, program = build(self, config, reuse)
    built.append(config)
    if len(built) > 5 or os.path.exists(os.path.join(os.path.dirname(__file__), "broken")):
        program.launch = refuse
    elif os.path.exists(os.path.join(os.path.dirname(__file__), "no-timer")):
        launch = program.launch
        program.launch = program.sample = lambda *arguments: 0 * launch(*arguments)
    return plan, program

Launcher.build = faulty_build
"""


@pytest.mark.slow
@pytest.mark.parametrize("language", kernels.LANGUAGES, indirect=True)
def test_a_device_that_breaks_is_restarted_or_retired_and_no_config_is_blamed(new_rig, language, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(FAULTY_DEVICE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with new_rig() as rig:
        trial = rig.open(write_workload(tmp_path, contract.NAMES, language))
        assert [trial(name).status for name in ["GOOD", "ALSO_GOOD"] * 3] == ["ok"] * 6
        (tmp_path / "broken").touch()
        with pytest.raises(TuneError, match=r"retired.*out of resources"):
            trial("FIRST_HALF")


@pytest.mark.parametrize("language", ["c"], indirect=True)
def test_a_config_that_the_timer_cannot_time_has_no_time(new_rig, language, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(FAULTY_DEVICE)
    (tmp_path / "no-timer").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with new_rig() as rig:
        result = rig.open(write_workload(tmp_path, contract.NAMES, language))("GOOD")
    assert (result.status, result.time_ms) == ("launch_error", None)
    assert "timer" in result.message
