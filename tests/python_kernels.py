"""Small workloads whose kernel is Python: `run` gets `n`, the input `x` and the output `y`, and must double `x`."""

import json
import textwrap
from contextlib import closing, contextmanager
from pathlib import Path

from rigs import Rig

from tunefleet.devices.worker.probe import probe


def write_workload(code, values=(1,), *, kernel="", launch="", more="", shape='["n"]', type="float32", order="C"):
    """Write it into the current folder and return its file. `values` are those of the parameter V."""
    Path("kernel.py").write_text(textwrap.dedent(code).lstrip("\n"))
    Path("reference.py").write_text("def double(x): return 2 * x")
    path = Path("double.toml").absolute()
    path.write_text(f"""
{more}
arguments = [
    {{ name = "n", type = "int32", value = "n" }},
    {{ name = "x", type = "{type}", shape = {shape}, order = "{order}" }},
    {{ name = "y", type = "{type}", shape = {shape}, order = "{order}", access = "out" }},
]
problem.n = 64
space.parameters.V = {json.dumps(list(values))}
check.reference = "reference.py:double"
[kernel]
source = "kernel.py"
function = "run"
{kernel}
{launch and "[launch]"}
{launch}
""")
    return path


@contextmanager
def rig_for(language, scratch):
    """Give a rig on the first device of one of Python's variants."""
    device = probe([language]).devices[0]
    assert not device.fault, device.fault
    with closing(Rig(device.with_cores(1), scratch)) as rig:
        yield rig
