import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from commands import tune, tune_here, tune_here_json, tune_json, write_workload

from tunefleet import diagnosis
from tunefleet.cli.output import say_fields
from tunefleet.cli.values import parse_seconds
from tunefleet.core.errors import InputError


@pytest.mark.slow
def test_the_starter_tunes_and_its_job_is_listed():
    workload = tune_here_json("init")["workload"]
    stdout = tune("submit", workload, "--problem", "n=4096", "--budget=2", "--no-ray").stdout
    assert "Winner: BLOCK=" in stdout and "2 trial(s): 2 ok" in stdout

    (job,) = tune_here_json("jobs")
    assert (job["workload"], job["state"], job["trials"]) == ("saxpy", "finished", 2)
    assert tune_here("status", job["job"][-6:]).stdout == stdout

    assert "exact     yes" in tune_here(*shlex.split(stdout.partition("Next: tune ")[2])).stdout
    checked = tune_here("check", workload, "--problem", "n=4096").stdout
    fields = {line.split()[0] for line in checked.splitlines()}
    assert {"defines", "launch", "log", "compared", "time"} <= fields
    assert "n=4096" in checked
    twice = tune_json("check", workload, "--problem=n=4096", "--config=BLOCK=16", "--config=WORK=2")
    assert twice["config"] == {"BLOCK": 16, "WORK": 2}
    assert "nothing to cancel" in tune_here("cancel").stderr


def test_init_overwrites_nothing():
    Path("saxpy.cl").write_text("mine")
    assert "saxpy.cl" in tune_here("init", code=2).stderr
    assert Path("saxpy.cl").read_text() == "mine"


@pytest.mark.slow
def test_each_failure_comes_with_a_command_that_reproduces_it(tmp_path):
    (folder := tmp_path / "my kernels").mkdir()
    workload = write_workload(folder, 4, "#if V == 1\n#error no\n#elif V > 1\nif (i > 300) y[i] = 9;\n#endif")
    stdout = tune("submit", workload, "--problem", "n=512", "--no-ray").stdout
    assert "2 wrong_result" in stdout and "1 compile_error" in stdout
    commands = [shlex.split(line)[1:] for line in stdout.splitlines() if line.startswith("    tune check")]
    assert [tune_here_json(*command, code=1)["status"] for command in commands] == ["wrong_result", "compile_error"]


@pytest.mark.slow
def test_a_kernel_that_never_compiles_stops_early(tmp_path):
    done = tune("submit", write_workload(tmp_path, fault="mistake;"), "--no-ray", "--json", code=1)
    (study,) = json.loads(done.stdout)["studies"]
    assert study["best"] is None and study["trials"] < 100
    assert "undeclared identifier 'mistake'" in done.stderr


def test_space(tmp_path):
    workload = write_workload(tmp_path, 7)

    def listed(*options):
        return [json.loads(line)["V"] for line in tune_here("space", workload, "--list", *options).stdout.splitlines()]

    assert tune_here_json("space", workload)["size"] == 7
    assert listed() == list(range(7))
    shuffled = listed("--seed=1")
    assert shuffled != sorted(shuffled) == list(range(7))
    assert listed("--seed=1", "--shard=1/2") == shuffled[4:]
    assert tune_here_json("space", workload, "--list", "--limit=2") == [{"V": 0}, {"V": 1}]


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("submit gem", "gemm"),
        ("submit twice.toml --budget 0", "--budget"),
        ("submit twice.toml --time soon", "--time"),
        ("submit twice.toml --strategy randon", "random"),
        ("submit twice.toml --problem q=1", "q"),
        ("submit twice.toml --no-ray --device abacus", "no device matches"),
        ("space twice.toml --list --shard 2/2", "--shard"),
        ("status", "has no jobs"),
        ("jobs --store twice.toml", "is a file"),
    ],
)
def test_bad_input_exits_2_and_is_named(tmp_path, command, named):
    write_workload(tmp_path)
    done = tune_here(*command.split(), "--json", code=2)
    assert named in done.stderr and done.stdout == ""


def test_a_long_name_stays_apart_from_its_text(capsys):
    say_fields({"status": "ok", "cannot win": "it is too slow"})
    assert capsys.readouterr().out == "status    ok\ncannot win it is too slow\n"


@pytest.mark.slow
def test_a_sweeps_failure_comes_with_a_command_that_has_the_same_conditions(tmp_path):
    workload = write_workload(tmp_path, 2, "if (i > 300) y[i] = 9;")
    options = ["--device", "cpu", "--timeout", "20", "--store", "elsewhere"]
    command = tune_here_json("check", workload, "--sweep", "n=256,512", *options, code=1)["failure"]["command"]
    assert command.endswith(shlex.join(options))
    assert tune_here_json(*shlex.split(command)[1:], code=1)["status"] == "wrong_result"
    inside = ["--store", "elsewhere", "--save", "elsewhere/trials/out.parquet"]
    assert "store's own files" in tune_here("check", workload, *inside, code=2).stderr


def test_lengths_of_time():
    assert [parse_seconds(text, "--time") for text in ("90", "1h30m", "500ms", "1.5 Minutes")] == [90, 5400, 0.5, 90]
    assert parse_seconds("1.5 min", "--time") == 90
    for text in ("", "-1", "0", "1h30", "5 weeks", "1e999"):
        with pytest.raises(InputError, match="--time"):
            parse_seconds(text, "--time")


@pytest.mark.slow
def test_workloads_and_devices():
    assert "gemm" in [each["name"] for each in tune_here_json("workloads")]
    assert any(each["language"] == "opencl" and each["workers"] for each in tune_here_json("devices"))


@pytest.mark.slow
def test_doctor_launches_a_kernel():
    assert "built and launched a test kernel" in tune_here("doctor", "--no-ray").stdout


def test_doctor_puts_our_script_back(tmp_path, monkeypatch):
    Path("tunefleet").write_text("from tunefleet.__main__ import main")
    Path("tune").write_text("from ray.tune.cli.scripts import cli")
    monkeypatch.setattr(sys, "argv", [str(tmp_path / "tunefleet")])
    finding = next(diagnosis.diagnose(fix=False, ray=False))
    assert finding.level == "error" and "--fix" in finding.mend
    assert next(diagnosis.diagnose(fix=True, ray=False)).level == "ok"
    assert Path("tune").read_text() == Path("tunefleet").read_text()


@pytest.mark.parametrize("arguments", [("-c", "import tunefleet"), ("-m", "tunefleet", "--help")])
def test_starting_loads_nothing_heavy(arguments):
    done = subprocess.run([sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "tunefleet" in loaded and not loaded & {"ray", "pyopencl", "numpy", "pyarrow"}
