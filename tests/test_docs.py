"""The docs' commands and programs run as they are shown."""

import ast
import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from commands import tune_here
from folders import ROOT
from pages import RELEASED, blocks, run_page

import tunefleet
from tunefleet.cli.app import app

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def has_examples_of_its_own(page):
    """test_released.py runs those that are as they were released."""
    released = RELEASED / "pages" / page.name
    if released.exists():
        return blocks(page) != blocks(released)
    return any(not block.file for block in blocks(page))


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(has_examples_of_its_own, PAGES)), ids=lambda page: page.name)
def test_a_page_runs_from_top_to_bottom(page):
    printed = run_page(page)
    assert page.name != "tutorial.md" or ("the gate has failed, with 1" in printed and "slower" in printed)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_and_options_exist(page):
    text, commands = page.read_text(), typer.main.get_command(app).commands
    for file, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], anchor
    for command, rest in re.findall(r"(?:^|`|\(|run )tune (\w+)([^`#)\n]*)", text, re.MULTILINE):
        known = {name for option in commands[command].params for name in option.opts}
        assert set(re.findall(r"--[\w-]+", rest)) <= known, f"tune {command}{rest}"


def test_the_files_that_the_architecture_names_exist():
    named = re.findall(r"`([\w/]+\.(?:py|json))`", (ROOT / "docs/architecture.md").read_text())
    assert named and [name for name in named if not any(ROOT.glob(f"[!.]*/**/{Path(name).name}"))] == []


def test_the_public_names_are_those_that_the_docs_list():
    table = (ROOT / "docs/python.md").read_text().partition("## The public interface")[2]
    listed = {name for cell in re.findall(r"^\| (`.*?) \|", table, re.MULTILINE) for name in re.findall(r"\w+", cell)}
    assert listed == set(tunefleet.__all__) and all(getattr(tunefleet, name) for name in listed)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("tune su", "submit"), ("tune submit sl", "sliding-window"), ("tune best --po", "--portable")],
)
def test_completion(typed, offered):
    words = {"COMP_WORDS": typed, "COMP_CWORD": str(typed.count(" ")), "_TUNE_COMPLETE": "complete_bash"}
    printed = subprocess.check_output([sys.executable, "-m", "tunefleet"], env=os.environ | words, text=True)
    assert printed.split() == [offered]


def test_every_argument_of_tune_kernel_is_mapped():
    source = (Path(importlib.util.find_spec("kernel_tuner").origin).parent / "interface.py").read_text()
    (function,) = [node for node in ast.parse(source).body if getattr(node, "name", "") == "tune_kernel"]
    cells = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/other-tuners.md").read_text(), re.MULTILINE)
    assert {argument.arg for argument in function.args.args} - set(re.findall(r"\w+", " ".join(cells))) == set()


def test_the_help_has_every_command_in_a_group():
    listed = re.findall(r"^  ([a-z]+)  ", tune_here("--help").stdout.partition("\nStart:\n")[2], re.MULTILINE)
    assert sorted(listed) == sorted(typer.main.get_command(app).commands)
