"""Builds and calls a C, C++ or Fortran kernel in this process, which costs little more than the compiler does."""

from contextlib import closing
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from tunefleet.backends.native.backend import NativeBackend
from tunefleet.backends.native.devices import host_device
from tunefleet.backends.native.memory import AGAINST_END
from tunefleet.devices.backend import Context, MemorySpec, Reuse, TrialError
from tunefleet.devices.deadline import Deadline, Step, StepWatch
from tunefleet.storage.cache_folder import cache_folder
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.readers.load import load_workload

N = '{ name = "n", type = "int32", value = 4 }'
X = '{ name = "x", type = "float32", shape = [4] }'
Y = '{ name = "y", type = "float32", shape = [4], access = "out" }'


def write(file, source, function="run", arguments=(N, X, Y), kernel="", rest=""):
    """Write a workload with the parameter U into the current folder. `kernel` is added to that table."""
    Path(file).write_text(source)
    path = Path("kernel.toml")
    path.write_text(f"""
arguments = [{", ".join(arguments)}]
space.parameters.U = [2, 3]
[kernel]
source = "{file}"
function = "{function}"
{kernel}
{rest}
""")
    return path


@cache
def _backend(language):
    return NativeBackend(host_device(language), Context(cache_folder(), StepWatch(), 1, language))


def call(path, u=2):
    """Return the arrays after one run. Each starts as 1, 2, 3 and so on, in memory's order."""
    return _run(path, u)[0]


def readings(path, u=2):
    """Return the metrics that one run gives."""
    return _run(path, u)[1]


def _run(path, u):
    workload = load_workload(path)
    backend = _backend(workload.kernel.language)
    plan = Instance(workload, dict(workload.problem)).plan({"U": u})
    dtypes = plan.instance.dtypes
    memory = {}
    for name, count in plan.elements.items():
        values = np.arange(1, count + 1).astype(dtypes[name])
        memory[name] = backend.allocate(MemorySpec(values.nbytes, AGAINST_END))
        _own_bytes(memory[name])[:] = values.view(np.uint8)
    with closing(backend.build(plan, Reuse.ALONE)) as program:
        program.launch(memory, Deadline(Step.LAUNCH, 60))
    arrays = {name: _own_bytes(memory[last]).view(dtypes[name]).tolist() for name, last in plan.last_buffers.items()}
    return arrays, program.readings


def _own_bytes(memory):
    with memory.view(write=True) as view:
        return view[memory.lead : memory.lead + memory.size]


def failure(path):
    with pytest.raises(TrialError) as raised:
        call(path)
    return raised.value.result


def refusal(path):
    """Return why the workload, and not just one config, is at fault."""
    result = failure(path)
    assert result.bad_workload, result.message
    return result.message
