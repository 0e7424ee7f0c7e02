"""What the C back end does beyond the contract that it shares with OpenCL."""

import json
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest
from commands import is_alive, tune, tune_json, wait_for
from kernels import EACH, GOOD, searched, write_workload

import tunefleet
from tunefleet.storage.store import Store

HEADERS = "fenv math omp signal stdio stdint stdlib unistd"


def write(folder, bodies, kernel="", x="", check="", **options):
    """Return a C workload, with additions to its [kernel] table, its argument `x` and its [check] table."""
    path = write_workload(folder, bodies, "c", **options)
    source = path.with_name("kernel.c")
    used = [name for name in HEADERS.split() if name != "omp" or "omp_" in str(bodies)]
    source.write_text("".join(f"#include <{name}.h>\n" for name in used) + source.read_text())
    text = (
        path.read_text().replace("[kernel]\n", f"[kernel]\n{kernel}\n").replace('{ name = "x",', f'{{ {x} name = "x",')
    )
    path.write_text(f"{text}\n{check}")
    return path


def submit(path, **options):
    options = {"strategy": "exhaustive", "workers": 1, "ray": False, "timeout_s": 1} | options
    job = tunefleet.submit(path, store=path.parent / "store", **options)
    return job, searched(path.parent / "store", job.job)


@pytest.mark.slow
def test_nothing_that_a_kernel_does_to_its_process_harms_another_trial(tmp_path):
    pristine = f'if (fegetround() == FE_TONEAREST && signal(SIGINT, SIG_DFL) != SIG_IGN && !getenv("X")) {GOOD}'
    bodies = {
        "GOOD": GOOD,
        "PRINTS": f'{GOOD} puts("chatter");',
        "EXITS": 'puts("last words"); exit(0);',
        "ABORTS": "abort();",
        "DEAF": "for (int s = 1; s < 32; s++) signal(s, SIG_IGN); for (;;) pause();",
        "MEDDLES": f'{GOOD} fesetround(FE_UPWARD); signal(SIGINT, SIG_IGN); setenv("X", "1", 1);',
        "CLOSES": f"{GOOD} for (int f = 0; f < 64; f++) close(f);",
        "FORKS": f'{GOOD} static int once; if (!once++ && !fork()) {{ FILE *f = fopen("{tmp_path}/pid", "w");'
        ' fprintf(f, "%d", getpid()); fclose(f); for (;;) pause(); } while (access("' + f'{tmp_path}/pid", 0));'
        " usleep(2000);",
        "PRISTINE": pristine,
    }
    _, rows = submit(write(tmp_path, bodies))
    failed = {name: row["status"] for name, row in rows.items() if row["status"] != "ok"}
    assert failed == {"EXITS": "crashed", "ABORTS": "crashed", "DEAF": "timeout", "CLOSES": "crashed"}
    assert rows["EXITS"]["message"] == "the process exited with status 0\nlast words"
    assert "SIGABRT" in rows["ABORTS"]["message"]
    assert rows["GOOD"]["cpu_mhz"] is None or rows["GOOD"]["cpu_mhz"] > 100
    forked = int((tmp_path / "pid").read_text())
    wait_for(lambda: not psutil.pid_exists(forked) or not is_alive(psutil.Process(forked)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ("", ["memory_error", "memory_error", "memory_error", "wrong_result"]),
        ("overread = 16,", ["ok", "ok", "memory_error", "wrong_result"]),
        ("align = 64,", ["ok", "ok", "ok", "ok"]),
    ],
)
def test_reads_outside_a_buffer_are_caught_as_closely_as_the_workload_allows(tmp_path, stated, expected):
    read = GOOD + " (void)((volatile char *)x)[{}];"
    bodies = {"GOOD": GOOD} | {f"PAST{past}": read.format(f"4 * n + {past}") for past in (0, 15, 16)}
    bodies["ALIGNED"] = f"if ((uintptr_t)x % 64 == 0) {GOOD}"
    bodies |= {"LINE": read.format("4 * n + 63"), "UNDER": read.format(-1)}
    _, rows = submit(write(tmp_path, bodies, x=stated), problem={"n": 1001})
    assert [rows[name]["status"] for name in list(bodies)[1:]] == [*expected, "memory_error", "memory_error"]
    assert rows["LINE"]["message"] == "x (4,004 bytes): read or written at byte 4,067, past its end"


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_headers_libraries_and_tunable_flags(tmp_path, monkeypatch, compiler):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    monkeypatch.setenv("CC", compiler)
    (tmp_path / "my include").mkdir()
    (tmp_path / "my include/two.h").write_text("float two(void);")
    subprocess.run(
        [compiler, "-xc", "-", "-c", "-fPIC", "-o", "two.o"], input=b"float two(void) { return 2; }", check=True
    )
    loop = f"float *restrict to = y; {EACH} to[i] = two() * cbrtf(x[i] * x[i] * x[i]);"
    body = f"#include <two.h>\n#ifdef __OPTIMIZE__\n{loop}\n#endif"
    path = write(tmp_path, {"A": body}, 'include_dirs = ["my include"]\nlibraries = ["m", "two.o"]\nflags = ["{OPT}"]')
    path.write_text(path.read_text().replace("parameters = {", 'parameters = { OPT = ["-O2 -funroll-loops", "-O0"],'))
    job = tunefleet.submit(path, ray=False, workers=1)
    assert job.studies[0].statuses == {"ok": 1, "wrong_result": 1}
    assert ("clang" in job.studies[0].device_class) == (compiler == "clang")


@pytest.mark.slow
def test_openmp_has_the_workers_cores(tmp_path):
    if (cores := min(2, psutil.cpu_count(logical=False), len(psutil.Process().cpu_affinity()))) < 2:
        pytest.skip("needs two cores")
    body = f"\n#pragma omp parallel for\n{EACH} y[i] = omp_get_num_threads() * x[i];"
    report = tune_json("check", write(tmp_path, {"A": body}), "--cores-per-worker", cores)
    assert (report["status"], report["flags"]) == ("ok", ["-O3", "-march=native", "-fopenmp"])


@pytest.mark.slow
def test_samples_are_loops_of_many_calls_and_cold_trials_are_kept_apart(tmp_path):
    body = f'{GOOD} static long calls; if (++calls == 300) fclose(fopen("{tmp_path}/looped", "w"));'
    path = write(tmp_path, {"A": body})
    (_, warm), (cold_job, cold) = (submit(path, problem={"n": 8}, cache=cache) for cache in ("warm", "cold"))
    assert (tmp_path / "looped").exists()
    assert cold["A"]["fingerprint"] != warm["A"]["fingerprint"]
    assert (cold["A"]["status"], cold_job.studies[0].reused) == ("ok", 0)


def test_a_missing_function_is_bad_input(tmp_path):
    path = write(tmp_path, ["GOOD"])
    path.write_text(path.read_text().replace('function = "run"', 'function = "rum"'))
    with pytest.raises(tunefleet.InputError, match=r"cannot be called as rum\(n, x, y\)"):
        submit(path)


@pytest.mark.slow
def test_what_the_node_lacks_is_never_run_and_costs_no_budget(tmp_path):
    bodies = {"FUTURE": "abort();", "GOOD": GOOD, "SAME": GOOD, "SPARE": GOOD}
    job, rows = submit(
        write(tmp_path, bodies, space="requires = [\"V != 'FUTURE' or 'avx9' in device.features\"]"), budget=3
    )
    assert job.studies[0].default == {"V": "GOOD"}
    assert job.studies[0].statuses == {"ok": 3, "unsupported": 1}
    assert "avx9" in rows["FUTURE"]["message"]


BLOCKS_OF_EIGHT = {"SLOW": f"usleep(300); {GOOD}", "FAST": "for (int i = 0; i < n / 8 * 8; i++) y[i] = 2 * x[i];"}


@pytest.mark.slow
def test_a_sweep_names_the_first_size_and_seed_that_fail(tmp_path):
    path = write(tmp_path, BLOCKS_OF_EIGHT, space='constraints = ["n != 16"]')
    passed = tune_json("check", path, "--sweep", "n=1..20", "--repeats", 2)
    assert (passed["status"], passed["passed"], passed["skipped"]) == ("ok", 19, 1)
    failure = tune_json("check", path, "--config", "V=FAST", "--sweep", "n=8..24:8,25,26", "--seed", 5, code=1)[
        "failure"
    ]
    assert (failure["problem"], failure["seed"]) == ({"n": 25}, 7)
    assert failure["message"] in tune(*failure["command"].split()[1:], code=1).stdout


@pytest.mark.slow
def test_a_leader_that_fails_on_an_edge_size_does_not_win(tmp_path):
    job, rows = submit(write(tmp_path, BLOCKS_OF_EIGHT, check="sizes = [{ n = [8, 13] }]"))
    (study,) = job.studies
    assert (rows["FAST"]["status"], study.best.config) == ("ok", {"V": "SLOW"})
    assert [(each.phase, each.config, each.edge_problem) for each in study.failures] == [
        ("final", {"V": "FAST"}, {"n": 13})
    ]
    assert json.loads(Store(Path("store")).rows("winners")[0]["config"]) == {"V": "SLOW"}
