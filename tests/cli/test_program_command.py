"""Whole jobs on commands, and what is done with their winners."""

import inspect
import json
import runpy
import shlex
import signal
import subprocess
from pathlib import Path

import jsonschema
import pytest
from commands import Running, searched, tune_here, tune_here_json, wait_for
from folders import ROOT
from programs import write_command, write_script

from tunefleet.cli.job_commands import submit
from tunefleet.cli.program_command import _values, command

LOCAL = ("--no-ray", "--workers", 1)
TIMED = ("--metric", r"time_ms=took (\S+)")


def test_it_has_every_option_of_submit():
    assert set(inspect.signature(submit).parameters) - set(inspect.signature(command).parameters) == {"workload"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-p", "T=1,2"], "nothing tells a wrong run"),
        (["-p", "T", "--expect", "ok"], "-p: write 'T' as NAME=VALUE"),
        (["-p", "T=4..1", "--expect", "ok"], "4..1 must ascend"),
        (["-p", "U=1", "--expect", "ok"], "unknown name {T}"),
        (["-p", "T=1", "--expect", "ok", "--cache", "cold"], "--cache cold: a command has no arrays"),
    ],
)
def test_bad_input_is_refused_before_there_is_a_job(words, message):
    assert message in tune_here("command", *words, "--", "echo", "{T}", code=2).stderr
    assert not Path("tune-results").exists()


@pytest.mark.slow
def test_a_program_is_tuned_for_a_list_of_problems_and_its_winners_go_stale_when_it_is_rebuilt():
    write_script("bench", '[ "$2" = "a, b" ] && echo "sum $3"; echo took $(($3 * (5 - $1))) size $1')
    Path("sizes.csv").write_text("n\n100\n200\n")
    options = ["-p", "T=1..3", "-p", r"S=a\, b,c", "--expect", "sum {n}$", *TIMED, "--metric", r"size=size (\d+)"]
    words = ["./bench", "{T}", "{S}", "{n}"]
    job = json.loads(tune_here("command", *options, "--problems", "sizes.csv", *LOCAL, "--json", "--", *words).stdout)
    assert [study["best"]["time_ms"] for study in job["studies"]] == [200, 400]
    assert all(study["statuses"] == {"ok": 3, "wrong_result": 3} for study in job["studies"])

    best = tune_here_json("best", "bench-command", "--problem", "n=200")
    assert (best["exact"], best["metrics"]) == (True, {"size": 3})
    assert best["launches"][0]["run"] == ["./bench", "3", "a, b", "200"]
    assert "./bench 3 'a, b' 7" in tune_here("best", "bench-command", "--problem", "n=7").stdout
    assert tune_here_json("check", "bench-command", "--config", "S=c", code=1)["status"] == "wrong_result"
    assert "are for kernels" in tune_here("best", "bench-command", "--options", code=2).stderr

    write_script("bench", "echo sum $3; echo took 1 size 1")
    tune_here("best", "bench-command", "--exact", code=1)


@pytest.mark.slow
def test_a_commands_winner_is_exported_gated_and_reported():
    keys = {"metrics": {"time_ms": r"took (\S+)"}, "files": ["*.txt"], "env": {"X": "{V}"}}
    Path("factor.txt").write_text("100")
    path = write_command("read f < factor.txt; echo ok took $(($1 * f))", [9, 2], {"problem": {"n": 1}}, **keys)
    for words in (["init", "-q"], ["add", "."], ["-c", "user.name=a", "-c", "user.email=a@b", "commit", "-qm", "a"]):
        subprocess.run(["git", *words], check=True)
    tune_here("submit", path, *LOCAL)
    for output in ("work.winners.json", "choose.py", "trials.csv", "work.t4.json"):
        tune_here("export", path, "-o", output)
    schema = json.loads((ROOT / "docs/winners.schema.json").read_text())
    jsonschema.validate(json.loads(Path("work.winners.json").read_text()), schema)
    launches = tune_here_json("best", path)["launches"]
    assert launches[0].items() >= {"run": ["./bench", "2"], "env": {"X": "2"}}.items()
    assert tune_here_json("best", "--store", "work.winners.json")["launches"] == launches
    choose = runpy.run_path("choose.py")["choose"]
    assert (choose(None).launches, choose(None, n=2)) == (launches, None)
    assert "this is a command" in tune_here("export", path, "-o", "work.h", code=2).stderr
    assert "this is a command" in tune_here("export", "--store", "work.winners.json", "-o", "work.h", code=2).stderr
    assert "no arrays" in tune_here("check", path, "--save", "out.npz", code=2).stderr
    assert "V=2" in Path(tune_here_json("report")["output"]).read_text()

    gate = ["gate", path, "--winners", "work.winners.json", "--against", "HEAD"]
    tune_here(*gate)
    Path("factor.txt").write_text("200")
    (gated,) = tune_here_json(*gate, code=1)["configs"]
    assert (gated["verdict"], gated["old_ms"], gated["new_ms"]) == ("slower", 200, 400)


@pytest.mark.slow
def test_a_killed_job_is_resumed_from_the_store_alone(tmp_path):
    write_script("bench", f"[ $1 = 3 ] && [ ! -e {tmp_path}/go ] && sleep 600; cat $2; echo took $((900 - 200 * $1))")
    Path("a.txt").write_text("ok")
    options = ["-p", "T=1..4", "--expect", "ok", *TIMED, "--strategy", "exhaustive", "--timeout", 600, *LOCAL]
    with Running("command", *options, "--problem", "m=a", "--", "./bench", "{T}", "{m}.txt") as job:
        job.until(lambda: job.descendants("sleep 600"))
        job.process.send_signal(signal.SIGKILL)
        job.process.wait()
        wait_for(lambda: not job.survivors())
    Path("bench").unlink()
    Path("a.txt").unlink()
    Path("go").touch()
    (study,) = tune_here_json("resume")["studies"]
    assert study["best"]["config"] == {"T": 4}
    assert sorted(json.loads(row["config"])["T"] for row in searched()) == [1, 2, 3, 4]


@pytest.mark.slow
def test_a_gpu_is_granted_only_when_it_is_asked_for(cuda):
    path = write_command(
        "echo ok took 100 gpu $CUDA_VISIBLE_DEVICES", metrics={"time_ms": r"took (\S+)", "gpu": r"gpu (\S+)"}
    )
    on_cpu = tune_here_json("check", path)
    on_gpu = tune_here_json("check", path, "--device", "gpu")
    assert (on_cpu["metrics"], on_gpu["metrics"]) == ({"gpu": -1}, {"gpu": 0})
    assert on_gpu["device"] != on_cpu["device"]


@pytest.mark.slow
def test_a_failure_is_reproduced_from_the_store_that_knows_the_command():
    write_script("bench", "[ $1 = 1 ] && echo right; echo took 1")
    options = ["-p", "T=1,2", "--expect", "right", *TIMED, *LOCAL, "--store", "elsewhere"]
    stdout = tune_here("command", *options, "--", "./bench", "{T}").stdout
    (words,) = [shlex.split(line)[1:] for line in stdout.splitlines() if line.startswith("    tune check")]
    assert tune_here_json(*words, code=1)["status"] == "wrong_result"


@pytest.mark.slow
def test_each_problem_gets_its_own_file_and_the_store_no_other():
    Path("data").mkdir()
    for name in ("a", "b", "c", "secret"):
        Path(f"data/{name}.txt").write_text(f"ok {name} took 4000")
    options = ["-p", "T=-u", "--problem", "m=a,b", "--expect", "ok {m}", *TIMED, *LOCAL]
    tune_here("command", *options, "--", "cat", "{T}", "data/{m}.txt")
    kept = tune_here("sql", "SELECT f.name FROM (SELECT unnest(files) AS f FROM jobs)").stdout
    assert [name for name in ("a", "b", "c", "secret") if f"data/{name}.txt" in kept] == ["a", "b"]

    assert not tune_here_json("best", "cat-command", "--problem", "m=c")["exact"]
    assert tune_here_json("check", "cat-command", "--problem", "m=c")["status"] == "ok"
    Path("data/new.txt").touch()
    Path("data/b.txt").write_text("wrong")
    assert tune_here_json("best", "cat-command", "--problem", "m=a")["exact"]
    tune_here("best", "cat-command", "--problem", "m=b", code=1)


@pytest.mark.slow
def test_a_config_whose_own_check_failed_once_never_wins_unless_the_machine_was_at_fault(tmp_path):
    failures = "1) echo MISMATCH; exit 1;; 2) echo No space left on device; exit 1;; 3) exit 137;;"
    write_script("bench", f"[ -e {tmp_path}/mended ] || case $1 in {failures} esac; echo ok took $(($1 * 2000))")
    words = ["-p", "T=4,1,2,3", "--expect", "ok", *TIMED, *LOCAL]
    tune_here("command", *words, "--", "./bench", "{T}")
    Path("mended").touch()
    for fresh in ([], ["--fresh"]):
        job = json.loads(tune_here("command", *words, *fresh, "--json", "--", "./bench", "{T}").stdout)
        assert job["studies"][0]["best"]["config"] == {"T": 2}
    assert tune_here_json("best", "bench-command")["config"] == {"T": 2}


def test_a_space_after_a_comma_is_no_part_of_a_value():
    assert _values(r"1, 2,  4..5, -O2 -g,a\, b", "T") == [1, 2, 4, 5, "-O2 -g", "a, b"]


@pytest.mark.slow
def test_a_job_in_a_bad_environment_bars_no_config(monkeypatch):
    write_script("bench", '[ -n "$DATA_DIR" ] || exit 1; echo ok')
    words = ["command", "-p", "T=1,2", "--expect", "ok", *LOCAL, "--", "./bench", "{T}"]
    tune_here(*words, code=1)
    monkeypatch.setenv("DATA_DIR", "data")
    assert "2 ok" in tune_here(*words).stdout
