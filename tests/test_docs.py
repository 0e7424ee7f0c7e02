"""The docs' commands and programs run as they are shown."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from itertools import takewhile
from pathlib import Path

import pytest
import typer
from clusters import Tree

import tunefleet
from tunefleet.cli.app import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    """Return each block's language, the file that it is to be saved as if any, and its text."""
    return re.findall(r"^```(\w+) ?(\S*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def shell(script):
    prelude = f'tune() {{ {shlex.quote(sys.executable)} -m tunefleet "$@"; }}\n'
    done = subprocess.run(["bash", "-ec", prelude + script], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, script + done.stdout + done.stderr
    return done.stdout


def start_cluster(line, stack):
    """Start it as the line says, and return the `export` lines that it prints."""
    tree = Tree([sys.executable, *shlex.split(line, comments=True)[1:]], stdout=subprocess.PIPE, cwd=ROOT)
    stack.callback(tree.kill)
    stack.callback(tree.process.wait, 60)
    stack.callback(tree.process.terminate)
    return "".join(takewhile(lambda printed: printed.startswith("export "), tree.process.stdout))


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if {"sh", "python"} & {each[0] for each in blocks(page)}],
    ids=lambda page: page.name,
)
def test_a_page_runs_from_top_to_bottom(page):
    if "ISA=AVX2" in page.read_text() and "avx2" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("needs AVX2")
    script = []
    with ExitStack() as stack:
        for number, (language, file, text) in enumerate(blocks(page)):
            if file or language == "python":
                Path(file or f"block{number}.py").write_text(text)
                script += [] if file else [f"{shlex.quote(sys.executable)} block{number}.py"]
            for line in text.splitlines() if language == "sh" else ():
                if "local_cluster.py" in line:
                    script.append(start_cluster(line, stack) + 'test "$TUNE_ADDRESS"')
                elif "pytest" not in line:  # `./run` only sets up the environment that these tests are in.
                    script.append(re.sub(r"submit (gemm|reduce)", r"\g<0> --budget 8", line.removeprefix("./run ")))
        printed = shell("\n".join(script))
    assert re.search("Winner|Best", printed) or "submit" not in " ".join(script)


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
    ("typed", "offered"), [("tune su", "submit"), ("tune submit ge", "gemm"), ("tune best --po", "--portable")]
)
def test_completion(typed, offered):
    words = {"COMP_WORDS": typed, "COMP_CWORD": str(typed.count(" ")), "_TUNE_COMPLETE": "complete_bash"}
    printed = subprocess.check_output([sys.executable, "-m", "tunefleet"], env=os.environ | words, text=True)
    assert printed.split() == [offered]
