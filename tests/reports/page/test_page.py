import re
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from stores import by_size, pretend, write_tiled

import tunefleet
from tunefleet.core.results import Result, Status
from tunefleet.reports.page.effects import effects

ATTACK = "</pre><script>document.title='x'</script>$\\frac$"


def eventful(device, problem, config):
    return Result(Status.COMPILE_ERROR, ATTACK, wall_ms=1) if config["TILE"] == 16 else by_size(device, problem, config)


def test_the_parameter_that_matters_comes_first_and_chance_explains_nothing():
    draw = np.random.default_rng(0)
    a, b = draw.integers(4, size=300), draw.integers(100, size=300)
    found = effects({"b": pa.array(b), "a": pa.array(a), "c": pa.array([1] * 300)}, 2.0**a * draw.uniform(1, 1.1, 300))
    assert [(each.name, round(each.share, 1), len(each.labels)) for each in found] == [("a", 0.9, 4), ("b", 0, 16)]


@pytest.mark.slow
@pytest.mark.parametrize("outcome", [lambda *_: Result(Status.CRASHED, "no"), lambda *_: 1.0], ids=["failed", "equal"])
def test_a_job_with_little_to_show_has_a_report(tmp_path, outcome):
    for budget in (1, 7, 1):
        job = pretend(write_tiled(tmp_path), outcome, budget=budget)
        assert ("No gain" if job.studies[0].best else "No config is correct") in tunefleet.report(job).read_text()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_report_in_a_browser(tmp_path):
    from playwright.sync_api import sync_playwright

    path = write_tiled(tmp_path, "<b>bold", values='["plain", "<img src=x>$_$"]')
    report = tunefleet.report(pretend(path, eventful, devices=["alpha", ATTACK])).absolute()
    assert not re.search(r"""(src|href)=["'](?!#|data:)""", Path(report).read_text())
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet).new_page(offline=True)
        complaints = []
        page.on("console", complaints.append)
        page.on("pageerror", complaints.append)
        page.goto(report.as_uri())
        assert page.title() == "<b>bold: tuning report" and not page.locator("img").count()
        verdict = page.locator(".verdict").first
        assert re.search(r"Winner: TILE=64, STYLE=plain.*32\.50×.*99% interval", verdict.inner_text(), re.DOTALL)
        assert page.locator("svg").count() == 11 and page.locator(".devices tbody tr").count() == 2

        table = page.locator(".sortable").first
        for expected in (["1", "1", "4", "4", "64", "64"], ["64", "64", "4", "4", "1", "1"]):
            table.get_by_role("button", name="TILE").click()
            assert table.locator("td:nth-child(2)").all_inner_texts() == expected
        page.locator("summary").first.click()
        assert page.locator("details[open] pre").inner_text() == ATTACK
        for width in (1280, 375):
            page.set_viewport_size({"width": width, "height": 700})
            assert page.evaluate("document.documentElement.scrollWidth") == width
            assert verdict.evaluate("card => card.offsetTop") < 200
        assert complaints == []
