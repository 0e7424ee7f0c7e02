"""Runs the code blocks of a Markdown page, as its reader would."""

import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import pytest
from clusters import Tree
from folders import ROOT

RELEASED = ROOT / "tests" / "released"

_PYTHON = shlex.quote(sys.executable)
_PRELUDE = f'python() {{ {_PYTHON} "$@"; }}\ntune() {{ python -m tunefleet "$@"; }}\n'
# These jobs are made smaller, and of them only gemm's waits for Ray to start.
_SHORTCUTS = {
    r"submit gemm": r"\g<0> --budget 3",
    r"submit (reduce|dot\.toml|histogram\.toml|transpose\.toml|saxpy\.toml$)": r"\g<0> --budget 3 --no-ray",
    r'budget="all"': "budget=2",
}


class Block(NamedTuple):
    """`file` is the name that the block is to be saved under, or empty."""

    language: str
    file: str
    text: str


def blocks(page):
    """Return the blocks that a reader saves or runs."""
    found = map(Block._make, re.findall(r"^```(\w+) ?(\S*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL))
    return [block for block in found if block.file or block.language in ("sh", "python")]


def run_page(page):
    """Run it in the current folder, require that every step exits with 0, and return what it printed."""
    if "ISA=AVX2" in page.read_text() and "avx2" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("needs AVX2")
    lines = []
    with ExitStack() as stack:
        for number, block in enumerate(blocks(page)):
            text = _with_shortcuts(block.text)
            if block.file:
                Path(block.file).parent.mkdir(exist_ok=True)
                Path(block.file).write_text(text)
            elif block.language == "python":
                Path(f"block{number}.py").write_text(text)
                lines.append(f"python block{number}.py")
            else:
                lines += _commands(text, stack)
        script = "\n".join(lines)
        done = subprocess.run(["bash", "-ec", _PRELUDE + script], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, script + done.stdout + done.stderr
    assert re.search("Winner|Best", done.stdout) or "submit" not in script
    return done.stdout


def _with_shortcuts(text):
    for pattern, replacement in _SHORTCUTS.items():
        text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
    return text


def _commands(text, stack):
    for line in text.splitlines():
        if "local_cluster.py" in line:
            yield _start_cluster(line, stack) + 'test "$TUNE_ADDRESS"'
        elif "pytest" not in line:
            yield line.removeprefix("./run ")  # It only sets up the environment that these tests are in.


def _start_cluster(line, stack):
    """Start it as the line says, and return the `export` lines that it prints."""
    tree = Tree([sys.executable, *shlex.split(line, comments=True)[1:]], stdout=subprocess.PIPE, cwd=ROOT)
    stack.callback(tree.kill)
    stack.callback(tree.process.wait, 60)
    stack.callback(tree.process.terminate)
    return "".join(takewhile(lambda printed: printed.startswith("export "), tree.process.stdout))
