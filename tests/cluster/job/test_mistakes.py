"""A metric that no config gives ends a job at once, and one that only some give does not."""

from pathlib import Path

import pytest
from programs import write_command
from python_kernels import write_workload

import tunefleet
from tunefleet.cluster.job.mistakes import refuse_misspelt_metrics
from tunefleet.storage.store import Store
from tunefleet.workloads.aims import aimed

KERNEL = """
import time
def run(n, x, y, V):
    time.sleep(0.002)
    y[:] = 2 * x
"""


def with_verify(returned, values=(1, 2)):
    path = write_workload(KERNEL, values, more='check.verify = "score.py:score"')
    Path("score.py").write_text(f"def score(x, y, V):\n    assert y[1] == 2 * x[1]\n    return {returned}")
    return path


def judge(path, seen, **wishes):
    refuse_misspelt_metrics(aimed(tunefleet.load_workload(path), wishes), ["time_ms", *seen])


@pytest.mark.parametrize(
    ("returned", "seen", "wishes", "name"),
    [
        ("{'recall': 1}", ["recall"], {"maximise": "recal"}, "recal"),
        ("{'recall': 1}", ["recall"], {"require": "accuracy > V"}, "accuracy"),
        ("None", [], {"minimise": "max_error"}, "max_error"),
        ("{f'recall_at_{V}': 1}", ["recall_at_1"], {"maximise": "recal_at_2"}, "recal_at_2"),
    ],
)
def test_a_name_that_the_code_does_not_spell_is_refused(returned, seen, wishes, name):
    with pytest.raises(tunefleet.InputError, match=f"the metric '{name}'.*The metrics are time_ms"):
        judge(with_verify(returned), seen, **wishes)


@pytest.mark.parametrize(
    ("returned", "values", "seen", "name"),
    [
        ("{'score': 1} if V == 2 else {}", [1, 2], [], "score"),
        ("{f'recall_at_{V}': 1}", [1, 10], ["recall_at_1"], "recall_at_10"),
        ("{f'error_{V}': 1}", ["half", "halves"], ["error_half"], "error_halves"),
        ("__import__('elsewhere').figures(V)", [1, 2], ["recall"], "precision"),
        ("None", [1, 2], [], "energy_j"),
    ],
)
def test_a_name_that_another_config_may_give_is_not(returned, values, seen, name):
    assert judge(with_verify(returned, values), seen, maximise=name) is None


def test_of_a_programs_counters_only_a_near_miss_is_refused():
    path = write_command(format="google-benchmark")
    seen = ["cpu_time_ms", "l1_misses"]
    judge(path, seen, minimise="l2_misses,stalls")
    with pytest.raises(tunefleet.InputError, match="'l1_mises'"):
        judge(path, seen, minimise="l1_mises")


@pytest.mark.slow
def test_a_typo_ends_the_job_before_its_search_does():
    path = with_verify("{'recall': 1}", range(200))
    with pytest.raises(tunefleet.InputError, match=r"'recal'.*The metrics are recall, time_ms"):
        tunefleet.submit(path, maximise="recal", budget="all", ray=False, workers=1)
    assert 1 <= len(Store().rows("trials")) < 50 and tunefleet.status().state == "failed"


@pytest.mark.slow
def test_a_metric_that_the_default_lacks_names_the_winner():
    path = with_verify("{'score': 1} if V == 2 else {}")
    assert tunefleet.submit(path, maximise="score", ray=False, workers=1).studies[0].best.config == {"V": 2}
