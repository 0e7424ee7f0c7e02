import pytest
from commands import tune_here_json
from stores import by_size, pretend, write_tiled

import tunefleet
from tunefleet.reports.page import charts
from tunefleet.reports.page.sizes_section import across_sizes
from tunefleet.storage.jobs import find_job
from tunefleet.storage.store import Store


@pytest.mark.slow
def test_the_report_says_which_config_wins_where_and_what_one_for_all_costs(tmp_path):
    job = pretend(write_tiled(tmp_path), by_size, {"n": [256, 260, 1024]})
    store = Store(job.store)
    (sizes,) = across_sizes(store, find_job(store, job.job), job.studies)
    wins = [(each.config["TILE"], [problem["n"] for problem in each.wins]) for each in sizes.contenders]
    assert wins == [(16, [256, 260]), (64, [1024])]
    assert sizes.for_all.config == {"TILE": 16, "STYLE": "plain"}
    assert sorted(sizes.for_all.slowdowns) == [1, 1, 2.5]
    page = tunefleet.report(job).read_text()
    assert "Speed against size" in page and "2.50×" in page


def test_a_wide_range_of_sizes_has_plain_labels():
    chart = charts.across_sizes([16, 16384], [1, 2], [0, 0], "n", None)
    assert ">10k<" in chart and "mathdefault" not in chart


def test_jobs_of_two_stores_are_compared(tmp_path):
    workload = write_tiled(tmp_path)
    before = pretend(workload, by_size, store="a")
    after = pretend(workload, lambda *arguments: 2 * by_size(*arguments), store="b")
    compared = tune_here_json(
        "compare", before.job, after.job, "--store", "a", "--store-b", "b", "--threshold", "5%", code=1
    )
    assert (
        round(compared["studies"][0]["best"]["ratio"], 1)
        == round(tunefleet.compare(before, after).studies[0].best.ratio, 1)
        == 2
    )
