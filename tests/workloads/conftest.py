from pathlib import Path

import pytest
from typer.testing import CliRunner

from tunefleet.cli.app import app

FILES = {
    "w.toml": """
[kernel]
source = "k.cl"
function = "scale"
flags = ["-DSTEP={STEP}", "-Iinclude"]
defines = { HALF = "half" }
[problem]
n = 64
[derived]
half = "n // 2"
STEP = "n // 4"
factor = "n // 8"
most = "n // 16"
element = "'float'"
[space]
constraints = ["BLOCK <= n"]
[space.parameters]
BLOCK = [1, 2]
WORK = "range(1, most)"
[launch]
global = ["n"]
local = ["BLOCK"]
[[arguments]]
name = "x"
type = "{element}"
shape = ["n"]
[[arguments]]
name = "y"
type = "float32"
shape = ["n"]
access = "out"
[check]
reference = "reference.py:scale"
[work]
flops = "1 * n"
""",
    "k.cl": '#include "outer.h"\n__kernel void scale(__global float *x, __global float *y) {}\n',
    "outer.h": "#include <inner.h>\n",
    "include/inner.h": "#define ONE 1\n",
    "reference.py": "import helper\n\ndef scale(x, factor):\n    return {'y': helper.times(x, factor)}\n",
    "helper.py": "def times(a, b): return a * b\n",
}


@pytest.fixture
def edit():
    """Write a workload, w.toml, and return a function that replaces text in one of its files."""
    Path("include").mkdir()
    for name, text in FILES.items():
        Path(name).write_text(text)

    def replace(name, old, new):
        text = Path(name).read_text()
        assert old in text
        Path(name).write_text(text.replace(old, new, 1))

    return replace


@pytest.fixture
def tune_here():
    """Return a function that runs a command in this process, which spares it the start of Python and the imports."""

    def run(*arguments, code=0):
        done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == code, done.output
        return done

    return run
