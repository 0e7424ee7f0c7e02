"""Whole jobs with faulty kernels, as the store records them."""

import re
from types import SimpleNamespace

import kernels
import pytest

import tunefleet
from tunefleet.storage.store import Store

STATUSES = {
    "GOOD": "ok",
    "SYNTAX": "compile_error",
    "NULL_WRITE": "crashed",
    "ENDLESS": "timeout",
    "NOTHING": "unsupported",
    "ALSO_GOOD": "ok",
}


def submit(path, **options):
    options = {"ray": False, "workers": 1, "strategy": "exhaustive"} | options
    return tunefleet.submit(path, store=path.parent / "store", **options)


def interrupt_after_the_timeout(progress):
    if progress.studies[0].statuses.get("timeout"):
        raise KeyboardInterrupt


@pytest.fixture(scope="module")
def job(language, gpu_driver, tmp_path_factory):
    """A job that is interrupted after its faults and resumed. `searched` fails if that repeats any."""
    requires = "requires = [\"V != 'NOTHING' or 'no_such_extension' in device.features\"]"
    path = kernels.write_workload(tmp_path_factory.mktemp("job"), list(STATUSES), language, space=requires)
    with gpu_driver(language):
        interrupted = submit(path, timeout_s=0.5, on_progress=interrupt_after_the_timeout)
        assert interrupted.state == "interrupted"
        result = tunefleet.resume(interrupted.job, store=path.parent / "store")
    return SimpleNamespace(path=path, result=result, trials=kernels.searched(path.parent / "store", result.job))


def test_each_fault_has_its_own_status_and_the_rest_are_measured(job, language):
    assert {name: row["status"] for name, row in job.trials.items()} == STATUSES | {
        "NULL_WRITE": kernels.status_of_a_null_write(language)
    }
    assert {name for name, row in job.trials.items() if row["time_ms"] is not None} == {"GOOD", "ALSO_GOOD"}
    assert job.result.state == "finished"
    assert STATUSES[job.result.studies[0].best.config["V"]] == "ok"
    assert kernels.line_of(job.path, kernels.BODIES["SYNTAX"], language) + ":" in job.trials["SYNTAX"]["message"]
    assert re.search("SIGSEGV|(?i:illegal_?address)", job.trials["NULL_WRITE"]["message"])
    assert "--timeout" in job.trials["ENDLESS"]["message"]
    assert "no_such_extension" in job.trials["NOTHING"]["message"]


@pytest.mark.slow
def test_only_a_timeout_is_tried_again_and_only_under_a_higher_limit(job):
    store = job.path.parent / "store"
    assert kernels.searched(store, submit(job.path, timeout_s=0.5).job) == {}
    assert list(kernels.searched(store, submit(job.path, timeout_s=0.6).job)) == ["ENDLESS"]


@pytest.mark.slow
def test_the_same_syntax_error_everywhere_stops_the_job_early(language, tmp_path):
    path = kernels.write_workload(tmp_path, {f"V{number}": "" for number in range(60)}, language)
    (source,) = tmp_path.glob("kernel.*")
    source.write_text(source.read_text() + "int broken = = 1;\n")
    result = submit(path)
    (study,) = result.studies
    assert result.state == "failed"
    assert study.trials < 20
    assert [(each.status, each.count) for each in study.failures] == [("compile_error", study.trials)]


@pytest.mark.slow
def test_a_signature_mismatch_is_bad_input_and_stores_no_trial(language, tmp_path):
    path = kernels.write_workload(tmp_path, ["GOOD", "ALSO_GOOD"], language)
    path.write_text(path.read_text().replace('"x", type = "float"', '"x", type = "double"'))
    with pytest.raises(tunefleet.InputError, match=r"faulty\.toml: arguments\.x: .*float64.*argument 2 of run"):
        submit(path)
    assert Store(tmp_path / "store").rows("trials") == []


@pytest.mark.slow
def test_a_device_that_breaks_for_the_final_is_retired_and_no_finalist_is_blamed(tmp_path):
    broken = tmp_path / "broken"
    body = f'{kernels.GOOD} extern int access(const char *, int); *y += !access("{broken}", 0);'
    path = kernels.write_workload(tmp_path, {"A": body, "B": body}, "c")
    assert submit(path).studies[0].best.final
    broken.touch()
    result = submit(path)
    assert result.state == "failed" and "retired" in " ".join(result.notices)
    assert {row["status"] for row in Store(tmp_path / "store").rows("trials")} == {"ok"}
