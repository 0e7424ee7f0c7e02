"""Commands in a real child process."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest
from commands import is_alive, wait_for
from programs import write_command, write_script

from tunefleet.backends.command.folders import BuildFolder, trim
from tunefleet.backends.command.readings import read_metrics
from tunefleet.devices.backend import Reuse
from tunefleet.devices.protocol import Build
from tunefleet.devices.worker.cases import UnanswerableError
from tunefleet.workloads.commands import Command
from tunefleet.workloads.outside_files import changed_files
from tunefleet.workloads.readers.load import load_workload

pytestmark = pytest.mark.parametrize("language", ["command"], indirect=True)
LONG = "echo took 4000 ms"
"""A config that reports such a time is run only a few times."""
TIMED = {"time_ms": r"took (\S+) ms"}


def test_a_value_stays_one_word_whatever_it_holds(rig, tmp_path):
    values = ["two words", "", "$(touch made); `id` > * 'a\" \\", "line\nbreak", "{V}", "-é"]
    script = f'[ $# = 1 ] && [ "$1" = "$X" ] && printf %s "$1" > {tmp_path}/seen; echo ok; {LONG}'
    trial = rig.open(write_command(script, values, env={"X": "{V}"}, metrics=TIMED))
    for value in values:
        assert trial(value).ok
        assert Path("seen").read_text() == value


def test_each_failure_has_its_status_and_keeps_its_tail(rig):
    script = """case $1 in
        exits) seq 2000000; echo the last words >&2; exit 3;;
        dies) echo ok; kill -SEGV $$;;
        group) kill 0;;
        silent) echo took 1 ms;;
        untimed) echo ok;;
        nan) echo ok took nan ms;;
        *) echo ok; seq 2000000; echo took 1 ms; echo took 4000 ms;;
    esac"""
    trial = rig.open(write_command(script, ["good"], metrics=TIMED))
    exits = trial("exits")
    assert exits.status == "crashed" and len(exits.message) < 4000
    assert exits.message.startswith("the command exited with status 3")
    assert exits.message.endswith("2000000\nthe last words")
    for value, status, words in [
        ("dies", "crashed", "SIGSEGV"),
        ("group", "crashed", "SIGTERM"),
        ("silent", "wrong_result", "expect: nothing that it printed matches '\\bok'\ntook 1 ms"),
        ("untimed", "wrong_result", "metrics.time_ms: nothing"),
        ("nan", "wrong_result", "'nan' is not a finite number"),
    ]:
        result = trial(value)
        assert (result.status, words in result.message) == (status, True), result.message
    assert trial("good").time_ms == 4000


def test_a_metric_is_the_median_of_the_runs(rig, tmp_path):
    script = f"echo >> {tmp_path}/runs; n=$(wc -l < {tmp_path}/runs); echo ok size $((n * n)); {LONG}"
    result = rig.open(write_command(script, metrics=TIMED | {"size": r"size (\d+)"}))("a")
    assert len(Path("runs").read_text()) == 3
    assert (result.time_ms, result.extra["metrics"]) == (4000, {"size": 4})


def test_a_long_run_that_reports_a_short_time_is_not_pruned(rig):
    trial = rig.open(write_command("[ $1 = a ] || sleep 1.1; echo ok took ${#1} ms", metrics=TIMED))
    assert trial("a").ok
    result = trial("x" * 30)
    assert (result.status, result.samples_ms) == ("ok", (30,))


def spawning(tmp_path):
    """Return lines that start a daemon in a session of its own, and wait until it has noted its id."""
    return f"(setsid sh -c 'echo $$ > {tmp_path}/pid; exec sleep 600' &); until [ -s {tmp_path}/pid ]; do :; done"


@pytest.mark.parametrize(("ending", "status"), [("echo stuck; sleep 600", "timeout"), ("echo no", "wrong_result")])
def test_nothing_outlives_a_run(rig, tmp_path, ending, status):
    result = rig.open(write_command(f"{spawning(tmp_path)}; {ending}"), launch_s=1)("a")
    assert result.status == status and ending.split()[1].strip(";") in result.message
    assert not psutil.pid_exists(int(Path("pid").read_text()))


@pytest.mark.slow
def test_nothing_outlives_a_child_that_is_killed(new_rig, tmp_path):
    script = f"[ -s {tmp_path}/pid ] && exit 1; {spawning(tmp_path)}; kill -9 $(cat {tmp_path}/child); sleep 600"
    with new_rig() as rig:
        trial = rig.open(write_command(script))
        Path("child").write_text(str(rig.supervisor.start()._pid))
        assert trial("a").status == "crashed"
    pid = int(Path("pid").read_text())
    wait_for(lambda: not psutil.pid_exists(pid) or not is_alive(psutil.Process(pid)))


def test_configs_share_a_build_or_its_failure_and_each_run_finds_the_folder_as_built(rig, tmp_path):
    Path("input").write_text("ok\n")
    Path("tool").write_text("true\n")
    Path("tool").chmod(0o755)
    write_script("build.sh", f"echo $1 $X $FIXED >> {tmp_path}/builds; [ -x tool -a ! -x input -a $1 != bad ]")
    script = f"[ ! -e left ] && cat input; touch left; echo spoilt > input; {LONG}"
    keys = {"build": ["./build.sh", "{kind}"], "files": ["input", "tool", "bench"], "metrics": TIMED}
    tables = {"derived": {"kind": "'bad' if V > 2 else 'good'"}}
    trial = rig.open(write_command(script, [1, 2, 3, 4], tables, env={"X": "{V}", "FIXED": "f"}, **keys))
    assert [trial(value).status for value in (3, 4, 1, 2)] == ["compile_error"] * 2 + ["ok"] * 2
    assert Path("builds").read_text() == "bad f\ngood f\n"
    assert Path("input").read_text() == "ok\n" and not Path("left").exists()


def test_a_failed_build_is_forgotten_once_it_has_worked_afresh(rig, tmp_path):
    rig.open(write_command(build=["test", "-e", str(tmp_path / "mended")], files=["bench"]))

    def status(reuse):
        return rig.supervisor.run(rig.study_state.case, Build({"V": "a"}, reuse)).status

    assert status(Reuse.ANY) == "compile_error"
    Path("mended").touch()
    assert [status(Reuse.NONE), status(Reuse.ANY)] == ["ok", "ok"]


def test_no_run_meets_what_another_has_done_to_a_built_file(rig):
    write_script("build.sh", "mkdir made; seq 3 -1 1 > made/data")
    script = f"[ $1 = sorts ] && sort -o made/data made/data; sort -c made/data && echo ok; {LONG}"
    trial = rig.open(write_command(script, ["sorts", "skips"], build=["./build.sh"], files=["bench"], metrics=TIMED))
    assert [trial(value).status for value in ("sorts", "skips", "sorts")] == ["ok", "wrong_result", "ok"]


def test_outputs_must_be_written_anew_and_equal_the_defaults_in_every_run(rig, tmp_path):
    script = f"""{LONG}; case $1 in
        other) echo rigth > out;;
        short) printf rig > out;;
        late) [ -e {tmp_path}/ran ] && echo wrong > out || echo right > out; touch {tmp_path}/ran;;
        nothing) ;;
        *) echo right > out;;
    esac"""
    Path("out").write_text("right\n")
    trial = rig.open(write_command(script, expect=None, outputs=["out"], files=["*"], metrics=TIMED))
    assert trial("b").ok
    assert trial("nothing").message.startswith("out: it was never written")
    assert "first at byte 3 (6 bytes against 6)" in trial("other").message
    assert "first at byte 3 (3 bytes against 6)" in trial("short").message
    assert trial("late").status == "wrong_result"
    assert Path("out").read_text() == "right\n"


@pytest.mark.parametrize(("script", "cause"), [("echo $$ > out", "it differs"), (": > out", "every output is empty")])
def test_a_default_whose_output_is_empty_or_never_the_same_cannot_be_the_answer(rig, script, cause):
    with pytest.raises(UnanswerableError) as caught:
        rig.open(write_command(script, outputs=["out"], expect=None))("a")
    assert cause in caught.value.result.message


def test_an_output_is_never_removed_through_a_link(rig, tmp_path):
    Path("mine").write_text("precious")
    path = write_command(build=["ln", "-s", str(tmp_path), "link"], files=["bench"], outputs=["link/mine"])
    with pytest.raises(UnanswerableError):
        rig.open(path)("a")
    assert Path("mine").read_text() == "precious"


def test_a_link_that_a_run_puts_in_place_of_a_folder_is_not_followed(rig, tmp_path):
    for name in ("data/input", "mine/precious"):
        Path(name).parent.mkdir()
        Path(name).write_text("ok\n")
    script = f"cat data/input; rm -r data; ln -s {tmp_path}/mine data; {LONG}"
    assert rig.open(write_command(script, files=["data"], metrics=TIMED))("a").ok
    assert os.listdir("mine") == ["precious"]


def test_old_builds_are_removed_but_for_those_in_use(language, tmp_path):
    workload = load_workload(write_command())
    folders = [BuildFolder(tmp_path / name, workload) for name in ("used", "idle")]
    for folder in folders:
        folder.provide(lambda root: "", afresh=False)
    folders[1].close()
    trim(tmp_path, 1 << 20)
    assert [folder.root.exists() for folder in folders] == [True, True]
    trim(tmp_path, 0)
    assert [folder.root.exists() for folder in folders] == [True, False]
    folders[0].close()


def test_it_depends_on_its_program_and_libraries_and_inputs_but_not_on_a_log(rig, tmp_path):
    Path("bin").mkdir()
    Path("lib.c").write_text("int answer(void) { return 0; }")
    Path("main.c").write_text("""#include <stdio.h>
        int answer(void);
        int main(int n, char **v) { fputs("x", fopen(v[2], "a")); puts("ok took 4000 ms"); return answer(); }""")
    subprocess.run(["cc", "-shared", "lib.c", "-o", "bin/libanswer.so"], check=True)
    subprocess.run(["cc", "main.c", "-Lbin", "-lanswer", f"-Wl,-rpath,{tmp_path}/bin", "-o", "bin/tool"], check=True)
    inputs = [str(tmp_path / name) for name in ("bin/libanswer.so", "bin/tool", "lib.c")]
    run = ["tool", f"--in={inputs[2]}", str(tmp_path / "log")]
    assert rig.open(write_command(run=run, env={"PATH": str(tmp_path / "bin")}, metrics=TIMED))("a").ok
    own = {path: seen for path, seen in rig.supervisor.built_from.items() if path.startswith(str(tmp_path))}
    assert sorted(own) == inputs
    Path("bin/tool").write_text("rebuilt")
    assert changed_files(own, absent_too=True) == [inputs[1]]


def test_it_depends_on_a_program_that_another_starts_and_on_a_file_that_env_names(rig, tmp_path):
    Path("bin").mkdir()
    Path("data").write_text("ok")
    write_script("bin/started", f"cat $DATA; echo; {LONG}")
    env = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "DATA": f"{tmp_path}/data"}
    assert rig.open(write_command(run=["nice", "started"], env=env, metrics=TIMED))("a").ok
    assert {f"{tmp_path}/bin/started", f"{tmp_path}/data"} <= rig.supervisor.built_from.keys()


@pytest.mark.parametrize("compiler", ["gcc", "gcc -MD", "clang -MD"])
def test_it_depends_on_the_headers_that_its_build_reads_but_does_not_write(rig, tmp_path, compiler):
    if not shutil.which(compiler.split()[0]):
        pytest.skip(f"{compiler} is not installed")
    far = tmp_path / "far away"
    far.mkdir()
    (far / "read.h").touch()
    (far / "unread.h").touch()
    Path("main.c").write_text("#include <read.h>\n#include <made.h>\n")
    build = ["sh", "-c", f"touch '{far}/made.h' && {compiler} '-I{far}' -c main.c"]
    script = f"grep -q read.h main.d && echo ok; {LONG}" if "-MD" in compiler else f"echo ok; {LONG}"
    assert rig.open(write_command(script, build=build, files=["main.c", "bench"], metrics=TIMED))("a").ok
    assert [path for path in rig.supervisor.built_from if path.startswith(str(far))] == [f"{far}/read.h"]


@pytest.mark.slow
def test_a_run_has_the_childs_cores_and_no_gpu(new_rig):
    cpu = max(os.sched_getaffinity(0))
    script = f"grep Cpus_allowed_list /proc/self/status; echo gpus $CUDA_VISIBLE_DEVICES; {LONG}"
    with new_rig() as rig:
        rig.supervisor.start().pin([cpu])
        result = rig.open(write_command(script, expect=rf"list:\s+{cpu}\ngpus -1$", metrics=TIMED))("a")
    assert result.ok, result.message


GOOGLE = """
#include <benchmark/benchmark.h>
static void Fixed(benchmark::State &state) {
    if (state.range(0) == 7) state.SkipWithError("no such ISA");
    for (auto _ : state) state.SetIterationTime(state.range(0) * 1e-3);
    state.counters["FLOP/s"] = 10 * state.range(0);
}
BENCHMARK(Fixed)->Arg(2)->Arg(4)->Arg(7)->UseManualTime()->Iterations(2)->Unit(benchmark::kMicrosecond);
BENCHMARK_MAIN();
"""


@pytest.mark.slow
def test_the_real_google_benchmark_gives_its_time_and_counters(rig):
    Path("fixed.cc").write_text(GOOGLE)
    keys = {"files": ["fixed.cc"], "format": "google-benchmark", "expect": "benchmarks"}
    build = ["c++", "fixed.cc", "-lbenchmark", "-o", "fixed"]
    run = ["./fixed", "--benchmark_filter=Fixed/{V}", "--benchmark_repetitions=3"]
    trial = rig.open(write_command(values=["2"], build=build, run=run, **keys))
    one = trial("2")
    assert one.time_ms == pytest.approx(2), one.message
    assert one.extra["metrics"].keys() == {"FLOP_s", "cpu_time_ms"} and one.extra["metrics"]["FLOP_s"] == 20
    both = trial("[24]")
    assert (both.time_ms, both.extra["metrics"]["FLOP_s"]) == (pytest.approx(6), 30)
    assert "did not run: no such ISA" in trial("7").message
    assert trial("9").status == "wrong_result"


def test_of_googles_aggregates_alone_the_median_counts(language):
    times = {"mean": 9, "median": 5, "stddev": 1}
    common = {"name": "a", "run_type": "aggregate", "cpu_time": 1, "time_unit": "s"}
    runs = [common | {"aggregate_name": name, "real_time": time} for name, time in times.items()]
    printed = "warming up {\n" + json.dumps({"context": {}, "benchmarks": runs}) + "\ndone"
    assert read_metrics(Command(("x",), format="google-benchmark"), printed) == {"time_ms": 5000, "cpu_time_ms": 1000}


def test_a_program_that_was_left_by_an_earlier_build_is_built_again(rig):
    Path("Makefile").write_text("shown: shown.c\n\tgcc -DN=$(N) -o $@ $<\n")
    Path("shown.c").write_text('#include <stdio.h>\nint main() { printf("ok, took %d ms", 1000 * N); }')
    subprocess.run(["make", "-s", "N=7"], check=True)
    keys = {"files": ["Makefile", "shown*"], "build": ["make", "N={V}"], "run": ["./shown"], "metrics": TIMED}
    assert rig.open(write_command(values=[4], **keys))(4).time_ms == 4000
    assert shutil.which("gcc") in rig.supervisor.built_from


def test_a_match_before_a_cut_is_not_taken_for_the_last(rig):
    script = "echo ok took 4000 ms; seq 1000000; echo took 9000 ms; seq 1000000"
    result = rig.open(write_command(script, metrics=TIMED))("a")
    assert result.status == "wrong_result" and "nothing in the last 4 MiB" in result.message


def test_a_filter_that_catches_a_longer_value_is_named(rig):
    runs = [
        {"name": name, "real_time": 1, "cpu_time": 1, "time_unit": "ms"} for name in ("BM/16/a", "BM/16/b", "BM/160")
    ]
    command = Command(("./bench", "--benchmark_filter=BM/{N}"), format="google-benchmark")
    words = ["./bench", "--benchmark_filter=BM/16"]
    assert read_metrics(command, json.dumps({"context": {}, "benchmarks": runs[:2]}), words)["time_ms"] == 2
    with pytest.raises(ValueError, match="also matches BM/160"):
        read_metrics(command, json.dumps({"context": {}, "benchmarks": runs}), words)
