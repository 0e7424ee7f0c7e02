"""Metrics, twins and launches in blocks, wherever results are shown. The GPU is a pretend one."""

import csv
import io
import json
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from commands import tune_here
from stores import by_size, pretend, pretend_machine, write_tiled

import tunefleet
from tunefleet.core.results import Result, Status
from tunefleet.devices.device import Device
from tunefleet.reports.export.wide_table import CONTEXT, MEASURED, PLACED
from tunefleet.workloads.facts import DeviceFacts

GPU = Device("cuda", "pci-1", "driver", DeviceFacts(kind="gpu", name="alpha", arch="sm_80", warp_size=32))
METRICS = {"registers": 40, "spill_bytes": 8, "shared_bytes": 1024, "gpu_mhz": 1410}


def write_blocked(idle="IDLE"):
    """The parameter that is named `idle` changes nothing in the code."""
    Path("k.cu").write_text("")
    Path("blocked.toml").write_text(f"""
        problem = {{ n = 1024, taps = 3 }}
        space.parameters = {{ TILE = [1, 4, 16], {idle} = [0, 1, 2] }}
        arguments = [{{ name = "y", type = "float", shape = ["n"], access = "out" }}]
        [kernel]
        source = "k.cu"
        function = "demo::filter<float, {{TILE}}, {{taps}}>"
        flags = "--use_fast_math"
        defines = {{ HALF = "n // 2", WIDE = "'unsigned int'", SHARE = "'100%d'" }}
        [[launch]]
        grid = ["ceil_div(n, 32 * TILE)", 2]
        block = [32, "1 + n % 3"]
        shared_bytes = "n % 5 * 4 if n < 10**5 else n"
        [[launch]]
        function = "finish_{{TILE}}"
        global = "n"
        local = 64
        when = "n > 2 * TILE"
    """)
    return Path("blocked.toml")


def on_gpu(device, problem, config):
    tile = config["TILE"]
    extra = {"identity": str(tile), "metrics": METRICS | {"registers": 24 + tile}, "throttle_reasons": []}
    if tile == 16:
        extra["throttle_reasons"] = ["power cap"]
    original = dict.fromkeys(config, 0) | {"TILE": tile}
    if config != original:
        extra["twin_of"] = original
    ideal = problem["n"] / 64
    return Result(Status.OK, samples_ms=(max(tile / ideal, ideal / tile),) * 20, compile_ms=1, wall_ms=2, extra=extra)


@pytest.fixture
def job():
    return pretend(write_blocked(), on_gpu, devices=[GPU])


def test_the_summary_has_the_winners_metrics_and_no_twins_among_the_fastest(job):
    (study,) = job.studies
    assert [each["config"] for each in study.top] == [{"TILE": tile, "IDLE": 0} for tile in (16, 4, 1)]
    assert (study.twins, study.best.metrics, study.best.throttle_reasons) == (6, METRICS, ["power cap"])
    shown = tune_here("status").stdout
    assert "9 ok; 6 twin(s)" in shown and "held down by: power cap" in shown
    assert "40 registers, 8 bytes spilled, 1,024 bytes of shared memory, 1,410 MHz" in shown


def test_a_lookup_gives_grid_block_and_only_an_exact_winners_metrics(job):
    with pretend_machine(GPU):
        exact = tunefleet.best("blocked.toml")
        nearest = tunefleet.best("blocked.toml", {"n": 2048})
        shown = tune_here("best", "blocked.toml").stdout
    assert (exact.metrics, nearest.metrics) == (METRICS, {})
    assert "-DWIDE=unsigned int" in exact.options
    assert "demo::filter<float, 16, 3>: grid [2, 2], block [32, 2], 16 bytes of dynamic shared memory" in shown
    assert "metrics   40 registers" in shown


def test_exports_have_metrics_throttling_and_twins(job):
    expected = METRICS | {"throttle_reasons": "power cap", "twin_of": "IDLE=0,TILE=16"}
    rows = tunefleet.results(job).to_pylist()
    assert expected.items() <= rows[-1].items()
    assert (rows[0]["registers"], rows[0]["throttle_reasons"], rows[0]["twin_of"]) == (25, None, None)
    *_, last = csv.DictReader(io.StringIO(tunefleet.export(job, format="csv").decode()))
    assert {name: last[name] for name in expected} == {name: str(value) for name, value in expected.items()}
    trial = json.loads(tunefleet.export(job))["trials"][-1]
    assert (trial["metrics"], trial["twin_of"]) == (METRICS, {"TILE": 16, "IDLE": 0})
    tunefleet.export(job, "all.t4.json")
    measurements = json.loads(Path("all.t4.json").read_text())["results"][-1]["measurements"]
    assert {each["name"]: each["value"] for each in measurements} == {"time": 1} | METRICS
    assert tunefleet.import_results("all.t4.json", store="other").best_ms == 1


def test_a_parameter_keeps_its_name_beside_a_metric_of_that_name():
    table = tunefleet.results(pretend(write_blocked(idle="registers"), on_gpu, devices=[GPU]))
    assert set(table["registers"].to_pylist()) == {0, 1, 2}
    assert set(table["metric_registers"].to_pylist()) == {25, 28, 40}


def test_trials_without_metrics_gain_no_columns(tmp_path):
    job = pretend(write_tiled(tmp_path), by_size)
    assert tunefleet.results(job).column_names == ["STYLE", "TILE", *MEASURED, "n", *PLACED, *CONTEXT]
    assert not {"extra", "metrics", "twin_of"} & json.loads(tunefleet.export(job))["trials"][0].keys()


def test_the_report_counts_twins_in_their_originals_row_also_when_it_builds_on_stored_trials():
    for budget in (7, 2):
        job = pretend(write_blocked(), on_gpu, devices=[GPU], budget=budget)
    page = tunefleet.report(job).read_text()
    table = page.partition('<table class="sortable">')[2].partition("</table>")[0]
    heading, *rows = [re.findall(r">([^<>\n]*)</(?:td|button)>", row) for row in table.split("</tr>")[:-1]]
    assert heading[-6:] == ["registers", "bytes spilled", "bytes of shared memory", "MHz", "twins", "throttled by"]
    assert rows[0][-6:] == ["40", "8", "1,024", "1,410", "2", "power cap"]
    assert len(rows) == 3 and "6 twin(s)" in page and "40 registers" in page


HOST_PROGRAM = r"""
#include "tuned.h"
int main(void) {
    long long n, taps;
    while (scanf("%lld %lld", &n, &taps) == 2) {
        blocked_choice c;
        if (!blocked_choose("alpha", n, taps, &c)) { puts("none"); continue; }
        for (int i = 0; i < c.option_count; i++) printf("%s|", c.option[i]);
        for (int i = 0; i < c.launch_count; i++) {
            printf("%s|%zu|", c.launches[i].function, c.launches[i].shared_bytes);
            for (int axis = 0; axis < 3; axis++)
                printf("%zu|%zu|", c.launches[i].grid[axis], c.launches[i].block[axis]);
        }
        puts("");
    }
    return 0;
}
"""


def as_the_host_prints(choice):
    words = list(choice.options)
    for launch in choice.launches:
        words += [launch["function"], launch["shared_bytes"]]
        for axis in range(3):
            words += [[*launch["grid"], 1, 1][axis], [*launch["block"], 1, 1][axis]]
    return "".join(f"{word}|" for word in words)


def test_the_header_agrees_with_the_lookup_on_random_problems():
    path = write_blocked()
    pretend(path, on_gpu, {"n": [64, 1024]}, devices=[GPU])
    with pretend_machine(GPU):
        tunefleet.export(path, "tuned.h")
    Path("main.c").write_text(HOST_PROGRAM)
    strict = ["-Wall", "-Wextra", "-pedantic", "-Werror", "main.c"]
    subprocess.run(["cc", "-std=c99", *strict], check=True)
    if shutil.which("c++"):
        subprocess.run(["c++", "-std=c++11", "-fsyntax-only", "-x", "c++", *strict], check=True)

    draw = random.Random(0)
    sizes = [64, 1024, *(round(2 ** draw.uniform(2, 16)) for _ in range(25))]
    with pretend_machine(GPU):
        expected = [as_the_host_prints(tunefleet.best(path, {"n": n}, verify=False)) for n in sizes]
    asked = "".join(f"{n} 3\n" for n in sizes)
    unserved = "1024 5\n200000 3\n"  # Another function's name, and more shared memory than the device has.
    printed = subprocess.check_output("./a.out", input=asked + unserved, text=True)
    assert printed.splitlines() == [*expected, "none", "none"]
