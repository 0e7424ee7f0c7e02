"""The checks that a config passes before it wins, on real kernels that pass an ordinary trial."""

import os
from contextlib import closing

import numpy as np
import psutil
import pytest
from commands import is_alive, tune_here, wait_for
from kernels import EACH, GOOD, write_workload

import tunefleet
from tunefleet.devices.protocol import TimeLimits
from tunefleet.devices.worker.single import SingleWorker
from tunefleet.inspection import local_device
from tunefleet.search.messages import Effort, FinalOrder, Lease, Task
from tunefleet.workloads.instance import Instance

SLOW = "for (volatile int i = 0; i < n; i++) y[i] = 2 * x[i];"
c_only = pytest.mark.parametrize("language", ["c"], indirect=True)


def audit(rig, name):
    return rig.study_state.evaluate(Lease("study", (), None, None), Task(0, {"V": name}, Effort.AUDIT))


def with_headers(path, *names):
    source = path.with_name("kernel.c")
    source.write_text("".join(f"#include <{name}.h>\n" for name in names) + source.read_text())
    return path


@c_only
def test_state_and_alignment_that_a_trial_does_not_show(rig, tmp_path):
    bodies = {
        "GOOD": GOOD,
        "KEEPS": f"static float t[1024], *of; if (of != x) {EACH} t[i] = x[i]; of = x; {EACH} y[i] = 2 * t[i];",
        "ALIGNED": f"if ((size_t)x % 8 == 0) {GOOD}",
    }
    trial = rig.open(write_workload(tmp_path, bodies, "c"))
    assert [trial(name).status for name in bodies] == ["ok"] * 3
    good, keeps, aligned = (audit(rig, name) for name in bodies)
    assert good.ok and (keeps.status, aligned.status) == ("wrong_result", "wrong_result")
    assert "on new inputs" in keeps.message and "`align`" in aligned.message


@c_only
def test_state_shows_although_the_inputs_come_from_a_file(rig, tmp_path):
    np.save(tmp_path / "x.npy", np.arange(1000))
    keeps = f"static float t[1024], done; if (!done++) {EACH} t[i] = x[i]; {EACH} y[i] = 2 * t[i];"
    trial = rig.open(write_workload(tmp_path, {"GOOD": GOOD, "KEEPS": keeps}, "c", fill="x.npy"))
    assert trial("KEEPS").ok and audit(rig, "GOOD").ok and "on new inputs" in audit(rig, "KEEPS").message


@pytest.mark.slow
def test_a_wide_draw_counts_if_the_default_passes_it_and_no_range_is_stated(rig, language, tmp_path):
    bodies = {"CLAMPS": f"{EACH} y[i] = x[i] > 6 ? 6 : x[i];", "COPIES": f"{EACH} y[i] = x[i];"}
    path = write_workload(tmp_path, bodies, language, reference="np.minimum(x, 6)")
    assert rig.open(path)("COPIES").ok and audit(rig, "CLAMPS").ok
    assert "far outside [-1, 1)" in audit(rig, "COPIES").message
    for old, new in [
        ('fill = "random"', "fill = { low = -3, high = 5 }"),
        ("[space]", '[space]\ndefault.V = "COPIES"'),
    ]:
        (changed := path.with_name("changed.toml")).write_text(path.read_text().replace(old, new))
        assert rig.open(changed)("COPIES").ok and audit(rig, "COPIES").ok


@c_only
def test_rounding_on_a_wide_draw_does_not_reject_a_kernel_that_is_right(rig, tmp_path):
    bodies = {"EXACT": f"{EACH} y[i] = sin(0.1 * x[i] * 30);", "SINGLE": f"{EACH} y[i] = sinf(0.1f * x[i] * 30);"}
    rig.open(with_headers(write_workload(tmp_path, bodies, "c", reference="np.sin(3.0 * x.astype(float))"), "math"))
    assert audit(rig, "SINGLE").ok


@c_only
def test_a_config_that_is_wrong_once_in_a_joint_build_is_wrong(rig, tmp_path):
    once = f'{GOOD} if (access("{tmp_path}/seen", 0)) {{ fclose(fopen("{tmp_path}/seen", "w")); y[0] = 9; }}'
    by_name = f'{GOOD} if (strcmp(__func__, "run")) y[0] = 9;'
    bodies = {"GOOD": GOOD, "ONCE": once, "ONLY_IF_JOINED": by_name}
    trial = rig.open(with_headers(write_workload(tmp_path, bodies, "c"), "stdio", "string", "unistd"))
    rig.supervisor.prepare(*rig.study_state.preparation([{"V": name} for name in bodies], singles=False))
    assert [trial(name).status for name in bodies] == ["ok", "wrong_result", "ok"]


@c_only
def test_what_a_kernel_starts_rests_during_other_finalists_turns_and_ends_with_it(rig, tmp_path):
    daemon = f"""{GOOD} static int started;
        if (!started++ && !fork()) {{
            setsid(); FILE *f = fopen("{tmp_path}/pids", "a"); fprintf(f, "%d ", getpid()); fclose(f);
            for (;;) usleep(200), close(open("{tmp_path}/awake", O_CREAT | O_WRONLY, 0600));
        }}"""
    watcher = f"""{GOOD} usleep(3000); unlink("{tmp_path}/awake"); usleep(3000);
        if (!access("{tmp_path}/awake", 0)) y[0] = 9;"""
    path = write_workload(tmp_path, {"DAEMON": daemon, "WATCHER": watcher}, "c")
    rig.open(with_headers(path, "fcntl", "stdio", "unistd"))
    finalists = rig.study_state.final(FinalOrder("study", ({"V": "DAEMON"}, {"V": "WATCHER"}), 0))
    assert [each.result.status for each in finalists] == ["ok", "ok"]
    for pid in map(int, (tmp_path / "pids").read_text().split()):
        wait_for(lambda pid=pid: not psutil.pid_exists(pid) or not is_alive(psutil.Process(pid)))


@pytest.mark.parametrize("language", ["opencl"], indirect=True)
def test_a_write_many_rows_past_a_device_buffer_is_caught(rig, tmp_path):
    trial = rig.open(write_workload(tmp_path, {"GOOD": GOOD, "FAR": f"{GOOD} y[n + 15000] = 1;"}))
    assert trial("FAR").message == "y: written up to 60,004 bytes past its end"


RACES = {
    "k.cl": """__kernel void count(__global int *total) {
        for (int i = 0; i < 1 << 20; i++)
            if (ATOMIC) { if (i < 8) atomic_add(total, 1 << 17); } else ++*(volatile __global int *)total;
    }""",
    "k.c": """void count(volatile int *total) {
        #pragma omp parallel for
        for (int part = 0; part < 16; part++)
            if (ATOMIC) __sync_fetch_and_add(total, 1 << 20); else for (int i = 0; i < 1 << 20; i++) ++*total;
    }""",
}


@pytest.mark.slow
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
@pytest.mark.parametrize("source", RACES)
def test_a_race_shows_although_the_worker_has_one_core(source, tmp_path):
    (tmp_path / source).write_text(RACES[source])
    (tmp_path / "k.toml").write_text(f"""kernel = {{ source = "{source}", function = "count" }}
        space.parameters.ATOMIC = [1, 0]
        arguments = {{ name = "total", type = "int", shape = 1, access = "inout", fill = 0 }}
        {"launch = { global = 16, local = 1 }" if source == "k.cl" else ""}""")
    workload = tunefleet.load_workload("k.toml")
    device = local_device(workload, ["cpu"], 1)
    with closing(SingleWorker(device, TimeLimits(), print)) as worker:
        alone, atomic, racy = (
            worker.evaluate(Instance(workload, {}, device.facts), {"ATOMIC": value}, {"ATOMIC": 1}, 0, effort)
            for value, effort in [(0, Effort.VERIFY), (1, Effort.AUDIT), (0, Effort.AUDIT)]
        )
    assert alone.ok and atomic.ok and "cores at once" in racy.message


@pytest.mark.slow
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_a_race_shows_where_only_a_parameter_turns_threads_on(tmp_path):
    loop = "DO I = 1, 2**24\nTOTAL = TOTAL + 1\nEND DO"
    (tmp_path / "k.f90").write_text(
        f"SUBROUTINE RUN(TOTAL)\nINTEGER, VOLATILE :: TOTAL\n!$OMP PARALLEL DO\n{loop}\nEND"
    )
    (tmp_path / "k.toml").write_text("""kernel = { source = "k.f90", function = "run", flags = "{THREADS}" }
        space.parameters.THREADS = ["-fno-openmp", "-fopenmp"]
        arguments = { name = "total", type = "int", shape = 1, access = "inout", fill = 0 }""")
    assert "cores at once" in tune_here("check", "k.toml", "--config", "THREADS=-fopenmp", code=1).stdout


@pytest.mark.slow
def test_a_default_that_the_other_configs_outvote_names_no_winner(tmp_path):
    bodies = {"SIGN": f"{EACH} y[i] = -2 * x[i];", "A": GOOD, "B": SLOW, "C": f"{EACH} y[i] = 3 * x[i];"}
    path = write_workload(tmp_path, bodies, "c", reference=None)
    job = tunefleet.submit(path, ray=False, workers=1)
    assert (job.state, job.studies[0].best) == ("failed", None) and "2 of 3 other configs agree" in job.message
    for problem in ({}, {"n": 8}):
        with pytest.raises(tunefleet.TuneError, match=r"add a \[check\] reference"):
            tunefleet.best(path, problem)
    path.write_text(path.read_text().replace('"SIGN", ', ""))
    assert tunefleet.best(path).config == {"V": "A"}
