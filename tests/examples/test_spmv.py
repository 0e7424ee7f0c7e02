"""The sparse product, whose arrays and sizes come from the files that each problem names."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from commands import tune_here_json
from folders import ROOT
from stores import pretend, pretend_cluster, pretend_machine

import tunefleet
from tunefleet.core.errors import InputError
from tunefleet.devices.device import Device
from tunefleet.storage.jobs import read_jobs
from tunefleet.storage.store import Store
from tunefleet.workloads.facts import DeviceFacts
from tunefleet.workloads.instance import Instance

WORKLOAD = "spmv/spmv.toml"
DEVICE = Device("c", "0", "driver", DeviceFacts(name="alpha"))


@pytest.fixture(autouse=True)
def _example():
    shutil.copytree(ROOT / "examples/spmv", "spmv", ignore=shutil.ignore_patterns("tune-results", "matrices"))
    runpy.run_path("spmv/make_matrices.py")


def more_sums_are_faster(device, problem, config):
    return 1 / config["SUMS"]


def tune_on(*matrices, workload=WORKLOAD, **options):
    problems = [{"matrix": name} for name in matrices]
    return pretend(workload, more_sums_are_faster, devices=[DEVICE], problems=problems, **options)


def kept_matrices(job):
    (record,) = [record for record in read_jobs(Store("tune-results")) if record.job == job.job]
    return {Path(file["name"]).name.partition("-")[0] for file in record.files if file["name"].endswith(".npy")}


@pytest.mark.slow
def test_a_config_that_drops_the_end_of_each_row_is_caught_for_every_matrix():
    source = Path("spmv/spmv.c")
    source.write_text(source.read_text().replace("for (; at < end;", "for (; at < end && SUMS != 4;"))
    job = tune_here_json("submit", WORKLOAD, "--problems", "spmv/matrices.csv", "--no-ray", "--workers", 1)
    assert [study["problem"]["matrix"] for study in job["studies"]] == ["band", "mesh", "web"]
    for study in job["studies"]:
        assert study["statuses"] == {"ok": 3, "wrong_result": 1}
        assert [failure["config"] for failure in study["failures"]] == [{"SUMS": 4}]
        values = np.load(f"spmv/matrices/{study['problem']['matrix']}-values.npy")
        best = study["best"]
        assert best["rates"]["flops_per_s"] * best["time_ms"] / 1e3 == pytest.approx(2 * values.size)


def test_a_job_keeps_only_the_matrices_that_its_problems_name():
    workload = tunefleet.load_workload(WORKLOAD)
    Instance(workload, {"matrix": "band"})
    assert kept_matrices(tune_on("web", workload=workload)) == {"web"}
    assert kept_matrices(tune_on("mesh", workload=workload)) == {"mesh"}


def test_a_changed_matrix_makes_only_its_own_winner_stale_and_a_new_row_none():
    tune_on("band", "mesh")
    np.save("spmv/matrices/band-values.npy", 2 * np.load("spmv/matrices/band-values.npy"))
    with pretend_machine(DEVICE):
        exact = [tunefleet.best(WORKLOAD, {"matrix": name}).exact for name in ("band", "mesh")]
    assert exact == [False, True]
    studies = tune_on("band", "mesh", "web").studies
    assert [(study.trials, study.reused) for study in studies] == [(4, 0), (0, 4), (4, 0)]


def test_a_job_is_resumed_with_its_files_gone():
    def interrupt(progress):
        raise KeyboardInterrupt

    assert tune_on("mesh", "web", on_progress=interrupt).state == "interrupted"
    shutil.rmtree("spmv")
    with pretend_cluster([DEVICE], more_sums_are_faster):
        job = tunefleet.resume()
    assert [study.best.config for study in job.studies] == [{"SUMS": 8}] * 2


def test_a_missing_file_is_refused_by_name_before_the_job_starts():
    Path("spmv/matrices/web-columns.npy").unlink()
    with pytest.raises(InputError, match=r"arguments.columns.fill: there is no file 'matrices/web-columns.npy'"):
        tune_on("band", "web")
    assert not Path("tune-results").exists()
