"""An OpenCL kernel in Kernel Tuner's dialect gets Kernel Tuner's launch and macros."""

import json
from pathlib import Path

import pytest

import tunefleet
from tunefleet.workloads.instance import Instance

SAMPLES = Path(__file__).with_name("t1")
BLOCK = {"block_size_x": 32, "block_size_y": 4}


def plan_of(code, parameters=BLOCK, **kernel):
    document = json.loads((SAMPLES / "scale_kernel_tuner.t1.json").read_text())
    document["ConfigurationSpace"] = {
        "TuningParameters": [{"Name": name, "Values": [value]} for name, value in parameters.items()]
    }
    sizes = {"ProblemSize": [256, 50], "GridDivX": None, "GridDivY": None, "KernelFile": "k.cl"}
    arguments = [{"Name": "y", "Type": "float", "MemoryType": "Vector", "AccessType": "WriteOnly", "Size": 8}]
    document["KernelSpecification"] |= sizes | {"Arguments": arguments, "ReferenceArguments": []} | kernel
    Path("k.cl").write_text('#include "k.h"')
    Path("k.h").write_text(code)
    Path("w.json").write_text(json.dumps(document))
    return Instance(tunefleet.load_workload("w.json"), {}).plan(parameters)


@pytest.mark.parametrize("divisors", [None, []])
def test_with_no_divisors_the_block_divides_and_the_kernel_is_told_its_grid(divisors):
    plan = plan_of("int n = grid_size_x * grid_size_y * grid_size_z;", GridDivX=divisors, GridDivY=divisors)
    assert plan.launches[0].global_size == (256, 52)
    assert [plan.defines[f"grid_size_{axis}"] for axis in "xyz"] == ["8", "13", "1"]


def test_a_block_size_that_is_not_tuned_is_the_launchs():
    plan = plan_of("int n = block_size_x;", {"V": 1}, LocalSize={"X": "64"})
    assert (plan.launches[0].local_size[0], plan.defines["block_size_x"]) == (64, "64")


def test_a_kernel_that_uses_no_grid_size_keeps_the_macros_that_its_stored_results_were_hashed_with():
    assert set(plan_of("// grid_size_x").defines) == {*BLOCK, "block_size_z", "kernel_tuner"}
