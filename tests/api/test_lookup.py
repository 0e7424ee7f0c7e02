import json
import random
import subprocess
import sys
from pathlib import Path

import pytest
from commands import tune, tune_here, tune_here_json, tune_json
from stores import by_size, pretend, pretend_machine, write_tiled

import tunefleet
from tunefleet.core.results import Result, Status
from tunefleet.inspection import local_device
from tunefleet.storage.jobs import job_table, read_jobs
from tunefleet.storage.store import Store


@pytest.fixture
def tiled(tmp_path):
    pretend(path := write_tiled(tmp_path), by_size, {"n": [64, 1024]})
    with pretend_machine("alpha"):
        yield path


def test_a_tuned_size_gets_its_winner_and_another_the_nearest_that_is_allowed(tiled):
    exact, near, constrained = (tunefleet.best(tiled, {"n": n}) for n in (1024, 2000, 15))
    assert (exact.config, exact.exact, exact.source) == ({"TILE": 64, "STYLE": "plain"}, True, "winner")
    assert exact.time_ms == pytest.approx(2, 0.01)
    assert exact.as_json()["options"] == "-DTILE=64 -DSTYLE=plain -DHALF=512"
    assert (near.config["TILE"], near.exact, near.time_ms, near.tuned_for) == (64, False, None, {"n": 1024})
    assert (near.launches, near.defines["HALF"]) == ([{"function": "tiled", "global": [32], "local": [8]}], "1000")
    assert (constrained.config["TILE"], constrained.tuned_for) == (1, {"n": 64})
    printed = tune_json("best", "tiled", "--problem=n=2e3", "--device=alpha")
    assert exact.as_json().keys() == near.as_json().keys() == printed.keys()
    assert near.verified and printed["verified"], "the second lookup rests on the check that the first has stored"


def test_an_edit_makes_a_winner_stale(tiled):
    (tiled.parent / "tiled.cl").write_text("// edited")
    for workload in (tiled, "tiled"):
        choice = tunefleet.best(workload)
        assert (choice.stale, choice.exact, choice.time_ms, choice.config["TILE"]) == (True, False, None, 64)
    assert "before the workload was last edited" in tune("best", tiled, "--device=alpha").stdout
    with pytest.warns(match="left out"), pytest.raises(tunefleet.InputError, match="before its last edit"):
        tunefleet.export(tiled, format="header")


def test_a_poor_fresh_job_does_not_displace_the_winner(tiled):
    pretend(tiled, by_size, budget=3, fresh=True)
    assert tunefleet.best(tiled).config["TILE"] == 64


def test_with_nothing_stored_the_ranked_or_default_config_stands_in(tmp_path):
    choices = [tunefleet.best(each, verify=False) for each in (write_tiled(tmp_path), "gemm")]
    assert [(each.source, each.exact) for each in choices] == [("default", False), ("ranked", False)]
    assert (
        all("there is no store tune-results" in each.note for each in choices)
        and not (tmp_path / "tune-results").exists()
    )
    Store().create()
    assert "has no winner" in tunefleet.best("gemm", verify=False).note


def test_several_devices_need_a_name_unless_one_config_is_to_serve_all(tiled):
    pretend(tiled, by_size, devices=["beta"])
    assert tunefleet.best(tiled).device == "alpha"
    with pretend_machine("gamma"), pytest.raises(tunefleet.InputError, match=r"--device:\s+alpha.*\s+beta"):
        tunefleet.best(tiled)
    assert [tunefleet.best(tiled, device=name).config["TILE"] for name in ("alpha", "BETA")] == [64, 4]
    portable = tunefleet.best(tiled, {"n": 1024}, portable=True)
    assert portable.config == {"TILE": 16, "STYLE": "plain"}
    assert [each["slowdown"] for each in portable.costs] == pytest.approx([2.5, 2.5])
    assert len(tunefleet.best(tiled, portable=True).costs) == 3


@pytest.mark.slow
def test_verifying_rejects_a_winner_that_is_wrong_at_another_size_and_that_is_remembered(tmp_path):
    path = write_tiled(tmp_path, values='["plain"]')
    device = local_device(tunefleet.load_workload(path), [], 1)
    pretend(path, lambda name, problem, config: 100 / config["TILE"], devices=[device])
    assert tunefleet.best(path, {"n": 1000}, verify=False).config["TILE"] == 64
    choice = tune_here_json("best", path, "--problem=n=1000")
    assert (choice["config"]["TILE"], choice["verified"], choice["exact"]) == (4, True, False)
    assert [(each["config"]["TILE"], each["status"]) for each in choice["rejected"]] == [
        (64, "wrong_result"),
        (16, "wrong_result"),
    ]
    assert tunefleet.best(path, {"n": 1000}).config["TILE"] == 4 and len(Store().rows("trials", phase="verify")) == 3
    pretend(path, by_size, devices=["beta"])
    assert tunefleet.best(path).device == device.facts.name


def test_a_lookup_loads_no_ray_and_no_driver(tiled):
    code = "import sys, json, tunefleet; tunefleet.best('tiled', device='alpha'); print(json.dumps(list(sys.modules)))"
    loaded = set(json.loads(subprocess.check_output([sys.executable, "-c", code])))
    assert not loaded & {"ray", "pyopencl", "scipy", "matplotlib", "duckdb", "pandas"}


@pytest.mark.parametrize(("old", "new"), [("4 * TILE <= n", "TILE < 64"), ("16, 64]", "16]")])
def test_a_winner_that_the_space_no_longer_has_is_neither_exact_nor_exported(tiled, old, new):
    tiled.write_text(tiled.read_text().replace(old, new))
    choice = tunefleet.best(tiled)
    assert (choice.config["TILE"], choice.exact) == (16, False)
    with pytest.warns(match="last edit"), pytest.warns(match="left out"):
        assert b"TILE = 64" not in tunefleet.export(tiled, format="header")


@pytest.mark.slow
def test_a_winner_that_fails_at_its_own_size_is_not_offered_again(tmp_path):
    path = write_tiled(tmp_path, values='["plain"]')
    device = local_device(tunefleet.load_workload(path), [], 1)
    pretend(path, lambda name, problem, config: 100 / config["TILE"], {"n": 1008}, [device])
    for verify in (True, False):
        choice = tunefleet.best(path, {"n": 1008}, verify=verify)
        assert (choice.config["TILE"], choice.exact) == (16, False)


def test_one_model_is_not_taken_for_another(tmp_path):
    pretend(path := write_tiled(tmp_path), by_size, devices=["RTX A1000", "RTX 3090", "RTX 3090 Ti"])
    assert tunefleet.best(path, device="A100", verify=False).source == "default"
    assert tunefleet.best(path, device="rtx 3090").device == "RTX 3090"
    assert "taken to mean RTX A1000" in tunefleet.best(path, device="A1000").note


def test_a_lookup_says_when_its_winner_came_from_a_noisy_final(tmp_path):
    def noisy(device, problem, config):
        draw = random.Random(str(config))
        return Result(Status.OK, samples_ms=tuple(draw.uniform(1, 3) for _ in range(20)))

    pretend(path := write_tiled(tmp_path), noisy)
    choice = tunefleet.best(path, device="alpha")
    assert choice.exact and "too noisy" in choice.note


def test_a_lookup_points_to_results_that_wait_on_a_cluster(tiled):
    (record,) = read_jobs(Store())
    record.state, record.extra.mirrored = "running", True
    Store().write("jobs", record.job, job_table(record))
    assert f"tune status {record.job}" in tunefleet.best(tiled, {"n": 77}).note


def test_a_device_is_given_by_name(tiled):
    with pytest.raises(tunefleet.InputError, match="device is a name"):
        tunefleet.best(tiled, device=object())


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["c", "cl"])
def test_the_options_find_a_kernels_headers_from_any_folder(suffix):
    folder = Path("mes noyaux é" if suffix == "c" else "noyaux-é")  # Old PoCLs split every folder at spaces.
    (folder / "inc").mkdir(parents=True)
    (folder / "inc" / "one.h").write_text("#define ONE 1\n")
    kernel, space, launch = ("__kernel", "__global", "[launch]\nglobal = 1") if suffix == "cl" else ("", "", "")
    source = f"#include HEADER\n{kernel} void f({space} int *y) {{ y[0] = ONE; }}"
    (folder / f"k.{suffix}").write_text(source)
    (folder / "w.toml").write_text(f"""arguments = {{ name = "y", type = "int", shape = 1, access = "out" }}
        kernel = {{ source = "k.{suffix}", function = "f", include_dirs = "inc" }}
        space.parameters.HEADER = ["<one.h>"]
        {launch}""")
    if suffix == "c":
        Path("options").write_text(tune_here("best", folder / "w.toml", "--options").stdout)
        subprocess.run(["cc", "@options", "-c", folder / "k.c"], check=True)
    else:
        options = tunefleet.best(folder / "w.toml").options
        program = f"import pyopencl as cl; cl.Program(cl.create_some_context(False), {source!r}).build({options!r})"
        subprocess.run([sys.executable, "-c", program], check=True)
