"""The contract that every back end must keep. Each test runs for every language in the table, in a real child."""

import errno
import os
import pkgutil
import select

import gpus
import kernels
import pytest
from kernels import write_workload

from tunefleet.core.errors import TuneError
from tunefleet.devices.worker.cases import UnanswerableError
from tunefleet.devices.worker.probe import probe
from tunefleet.search.messages import FinalOrder
from tunefleet.workloads.languages import BUILT_IN, find_language

_LIKE_C = [name for name in BUILT_IN if name != "fortran"]
"""The bodies are C, or their like in Python. Fortran has the same faults in its own tests."""
LANGUAGES = [pytest.param(name, marks=() if name in kernels.LANGUAGES else pytest.mark.slow) for name in _LIKE_C]
LANGUAGES.append(pytest.param("command", marks=pytest.mark.slow))
pytestmark = pytest.mark.parametrize("language", LANGUAGES, indirect=True)

PARTIAL = ["FIRST_HALF", "SECOND_HALF", "NOTHING"]
# One source for many tests, so that they share their builds.
NAMES = ["GOOD", "ALSO_GOOD", *PARTIAL, "PAST_THE_END", "BEFORE_THE_START", "CHANGES_INPUT", "ENDLESS"]


@pytest.fixture
def _with_memory(language):
    if language == "command":
        pytest.skip("a command has no arrays")


needs_memory = pytest.mark.usefixtures("_with_memory")


def test_its_devices_are_proven_and_keep_their_identity(language):
    devices = probe([language]).devices
    assert {device.language for device in devices} == {language}
    assert len({(device.uid, device.driver) for device in devices}) == len(devices)
    usable = [device for device in devices if not device.fault and not device.spare]
    if gpus.IS_REAL and not usable:
        pytest.skip(f"nothing here runs {language}")
    assert usable
    assert len([device for device in usable if device.on_cores]) <= 1
    assert probe([language]).devices == devices


def test_a_good_config_is_built_and_timed(rig, language, tmp_path):
    result = rig.open(write_workload(tmp_path, NAMES, language))("GOOD")
    assert result.ok, result.message
    assert result.compile_ms > 0
    assert result.samples_ms and min(result.samples_ms) > 0


def test_a_compile_error_names_the_users_file_and_line(rig, language, tmp_path):
    path = write_workload(tmp_path, ["GOOD", "SYNTAX"], language)
    result = rig.open(path)("SYNTAX")
    assert result.status == "compile_error"
    assert kernels.line_of(path, kernels.BODIES["SYNTAX"], language) + ":" in result.message


def test_a_crash_costs_one_trial(rig, language, tmp_path):
    trial = rig.open(write_workload(tmp_path, ["GOOD", "NULL_WRITE"], language))
    assert [trial(name).status for name in ("GOOD", "NULL_WRITE", "GOOD")] == [
        "ok",
        kernels.status_of_a_null_write(language),
        "ok",
    ]


def test_a_function_that_is_not_there_is_the_workloads_fault(rig, language, tmp_path):
    path = write_workload(tmp_path, NAMES, language)
    path.write_text(path.read_text().replace('function = "run"', 'function = "walk"').replace("./run", "./walk"))
    result = rig.open(path)("GOOD")
    assert result.bad_workload
    assert "walk" in result.message


@needs_memory
def test_the_child_is_replaced_after_a_stray_write_unless_it_survives_faults(rig, language, tmp_path):
    trial = rig.open(write_workload(tmp_path, NAMES, language))
    child = rig.supervisor.start()
    assert trial("BEFORE_THE_START").status == "memory_error"
    backend = pkgutil.resolve_name(find_language(language).backend)
    assert (rig.supervisor.start() is child) == backend.survives_fault


@pytest.mark.parametrize("reference", ["2 * x", None])
@pytest.mark.parametrize("fill", ["random", "0", "float('nan')"])
@needs_memory
def test_unwritten_outputs_are_wrong_whatever_the_answer(rig, language, tmp_path, reference, fill):
    trial = rig.open(write_workload(tmp_path, NAMES, language, reference=reference, fill=fill))
    assert trial("GOOD").ok
    for name, count, first in zip(PARTIAL, ["500", "500", "1,000"], [500, 0, 0], strict=True):
        result = trial(name)
        assert result.status == "wrong_result"
        assert f"y: {count} of 1,000 elements differ; first at [{first}]" in result.message
        assert f"{count} were never written" in result.message


@needs_memory
def test_a_default_that_leaves_outputs_unwritten_cannot_be_the_answer(rig, language, tmp_path):
    path = write_workload(tmp_path, NAMES, language, reference=None, space='default = { V = "FIRST_HALF" }')
    with pytest.raises(UnanswerableError, match="no reference") as caught:
        rig.open(path)("GOOD")
    assert "500 of 1,000 elements were never written" in caught.value.result.message


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("PAST_THE_END", "past its end"),
        ("BEFORE_THE_START", "y: written up to 4 bytes before its start"),
        ("CHANGES_INPUT", "x: the input was changed, first at element 3"),
    ],
)
@needs_memory
def test_a_stray_write_is_blamed_on_its_config_and_not_on_the_next(rig, language, tmp_path, name, message):
    trial = rig.open(write_workload(tmp_path, NAMES, language))
    result = trial(name)
    assert result.status == "memory_error"
    assert message in result.message
    assert trial("GOOD").ok


@needs_memory
def test_every_launch_of_an_in_place_kernel_sees_the_original_values(rig, language, tmp_path):
    # The output is checked again after the last timed launch, where it would have doubled many times.
    bodies = {"DOUBLES": kernels.DOUBLES}
    result = rig.open(write_workload(tmp_path, bodies, language, reference="2 * y", access="inout"))("DOUBLES")
    assert result.ok, result.message
    assert len(result.samples_ms) + len(result.extra["warm_up_ms"]) > 2


@needs_memory
def test_a_kernel_that_goes_wrong_in_a_repeated_launch_is_caught_and_harms_no_other(rig, language, tmp_path):
    bodies = {"GOOD": kernels.GOOD, "LATE": kernels.LATE}
    trial = rig.open(write_workload(tmp_path, bodies, language))
    result = trial("LATE")
    assert result.status == "memory_error"
    assert "in a repeated launch" in result.message
    good, _ = rig.study_state.final(FinalOrder("study", ({"V": "GOOD"}, {"V": "LATE"}), 0))
    assert good.result.ok, good.result.message


def test_a_launch_far_slower_than_the_best_is_pruned(rig, language, tmp_path):
    trial = rig.open(write_workload(tmp_path, NAMES, language), launch_s=60)
    assert trial("GOOD").ok
    result = trial("ENDLESS")
    assert (result.status, result.time_ms) == ("pruned", None)


def test_a_build_that_never_ends_times_out_and_leaves_no_compiler(rig, language, tmp_path):
    os.mkfifo(pipe := tmp_path / "never.h")
    body = f'open("{pipe}")' if language == "python" else f'#include "{pipe}"'
    result = rig.open(write_workload(tmp_path, {"STUCK": body}, language), build_s=1)("STUCK")
    assert result.status == "timeout"
    assert "--build-timeout" in result.message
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
def test_a_device_that_breaks_is_restarted_or_retired_and_no_config_is_blamed(new_rig, language, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(FAULTY_DEVICE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with new_rig() as rig:
        trial = rig.open(write_workload(tmp_path, NAMES, language))
        assert [trial(name).status for name in ["GOOD", "ALSO_GOOD"] * 3] == ["ok"] * 6
        (tmp_path / "broken").touch()
        with pytest.raises(TuneError, match=r"retired.*out of resources"):
            trial("FIRST_HALF")


def test_a_config_that_the_timer_cannot_time_has_no_time(new_rig, language, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(FAULTY_DEVICE)
    (tmp_path / "no-timer").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with new_rig() as rig:
        result = rig.open(write_workload(tmp_path, NAMES, language))("GOOD")
    assert (result.status, result.time_ms) == ("launch_error", None)
    assert "timer" in result.message
