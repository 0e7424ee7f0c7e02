"""What the released docs show keeps working, whatever today's docs say.

The files in `released/` are never edited. If a change breaks one of them on purpose, the test takes the step that
CHANGELOG.md gives for it, and names that entry.
"""

import inspect
import json
import re
import shlex
import subprocess
import tomllib
from pathlib import Path

import pytest
import typer
from commands import tune
from pages import RELEASED, run_page
from typer.testing import CliRunner

import tunefleet
from tunefleet.cli.app import app

INTERFACE = tomllib.loads((RELEASED / "interface.toml").read_text())

PRINTED = {
    "README.md": [r"saxpy\.toml", r"-DBLOCK=\d+", r"report\.html"],
    "builtin.md": [r"130 size\(s\) passed"],
    "cluster.md": [r"gemm", r"Winner"],
    "example-application.md": [r"tuned for \{'n': 256\}; correct: True"],
    "example-c.md": [r"12288, with \d+ sums"],
    "python.md": [r"STEP: \[\[.*\]\]", r"\{'STEP': (1|8|32)\}\n$"],
    "results.md": [r"block +ms", r"count_star", r"shape: \(\d+, 2\)"],
    "tutorial.md": [r"10 configs", r"-DWORK=\d+.*'function': 'histogram', 'global': \[\d+\], 'local': \[(8|64)\]"],
}
WRITTEN = {
    "README.md": {"report.html": "saxpy"},
    "results.md": {"saxpy.h": "saxpy_choose", "trials.csv": "BLOCK", "report.html": "saxpy"},
    "tutorial.md": {"histogram.h": "histogram_choose", "histogram.html": "histogram"},
}
HOST_PROGRAM = """
#include "saxpy.h"
int main(void) {
    saxpy_choice c;
    if (!saxpy_choose(DEVICE, 100000, &c)) return 1;
    return !(c.exact && c.options[0] && c.config.BLOCK && c.launches[0].global[0]);
}
"""


@pytest.mark.slow
@pytest.mark.parametrize("page", sorted(RELEASED.glob("pages/*.md")), ids=lambda page: page.name)
def test_a_page_runs_and_gives_its_results(page):
    printed = run_page(page)
    for pattern in PRINTED.get(page.name, []):
        assert re.search(pattern, printed), printed
    for file, word in WRITTEN.get(page.name, {}).items():
        assert word in Path(file).read_text()
    if "submit" in page.read_text():
        job = tunefleet.status()
        assert job.state == "finished"
        assert all(study.best.final and study.best.verified == "reference" for study in job.studies)
    if page.name == "results.md":
        Path("host.c").write_text(HOST_PROGRAM)
        subprocess.run(["cc", f"-DDEVICE={json.dumps(job.studies[0].device)}", "host.c", "-o", "host"], check=True)
        subprocess.run("./host", check=True)


def first(value):
    if isinstance(value, list | tuple):
        return value[0]
    return value


def reach(value, path):
    """Follow a path through JSON or through records. It raises if a step is missing."""
    for step in filter(None, path.split(".")):
        value = first(value)
        value = value[step] if isinstance(value, dict) else getattr(value, step)
    return value


def assert_has_keys(value, keys_by_path):
    for path, keys in keys_by_path.items():
        for key in keys.split():
            reach(value, f"{path}.{key}")


def run_commands():
    """Require what the release printed, and return the promised keys by command."""
    job = None
    promised = {}
    for command in INTERFACE["commands"]:
        for line in command["lines"]:
            words = shlex.split(line.format(job=job))
            done = CliRunner().invoke(app, [*words, "--json"], catch_exceptions=False)
            assert done.exit_code == 0, line + done.output
            printed = json.loads(done.stdout)
            assert_has_keys(printed, command.get("keys", {}))
            for path, value in command.get("values", {}).items():
                assert reach(printed, path) == value, (line, path)
            job = job or printed["job"]
            promised.setdefault(words[0], command.get("keys"))
    return promised


@pytest.mark.slow
def test_commands_and_functions_give_what_the_release_gave():
    run_page(RELEASED / "workloads.md")
    promised = run_commands()

    seen = []
    job = tunefleet.submit("scale.toml", budget="all", ray=False, workers=1, on_progress=seen.append)
    assert isinstance(job, tunefleet.JobResult)
    assert_has_keys(job, promised["submit"])
    assert_has_keys(next(progress for progress in seen if progress.workers), INTERFACE["progress"])
    assert_has_keys(tunefleet.best("scale.toml"), promised["best"])
    assert_has_keys(tunefleet.import_results("scale.t4.json", workload="another"), promised["import"])
    assert_has_keys(tunefleet.replay("scale.space.parquet", "random", seeds=1), promised["replay"])
    # Only the command has a threshold, and so regressions.
    compared = {path: keys.replace("regressions", "") for path, keys in promised["compare"].items()}
    assert_has_keys(tunefleet.compare(job.job, job.job), compared)

    tune("check", "scale.toml", "--config", "STEP=4", code=1)
    tune("check", "scale.toml", "--problem", "n=0", code=2)


def test_every_option_is_still_there():
    commands = typer.main.get_command(app).commands
    for name, options in INTERFACE["options"].items():
        offered = {word for option in commands[name].params for word in [*option.opts, *option.secondary_opts]}
        assert set(options.split()) <= offered, name


def test_every_function_takes_its_arguments_by_name_and_in_their_places():
    for name, arguments in INTERFACE["functions"].items():
        signature = inspect.signature(getattr(tunefleet, name))
        leading, _, named = (part.split() for part in arguments.partition("*"))
        by_name = signature.bind(**{argument: argument for argument in leading + named})
        by_place = signature.bind(*leading, **{argument: argument for argument in named})
        assert by_place.arguments == by_name.arguments, name


def test_every_class_has_its_members():
    for name, members in INTERFACE["classes"].items():
        assert set(members.split()) <= set(dir(getattr(tunefleet, name))), name
    assert issubclass(tunefleet.InputError, tunefleet.TuneError)
