"""How OpenCL's drivers and PyOpenCL are set up. Each test has a process of its own, as a back end does."""

import subprocess
import sys

START = """
import os, pathlib, sys
from tunefleet.backends.opencl import driver
from tunefleet.devices.backend import Context
driver.set_up_drivers(Context(pathlib.Path.cwd(), None, 1, "opencl"))
"""
BEFORE_AND_AFTER = """
import pyopencl as cl
from tunefleet.backends.opencl.devices import list_devices

context = cl.Context([list_devices()[0][1]])
program = cl.Program(context, "kernel void a() {} kernel void b() {}").build()

def compiles_python(name):
    events = []
    sys.addaudithook(lambda event, _: events.append(event))
    assert cl.Kernel(program, name).function_name == name
    return "compile" in events

def finds_its_own_header():
    try:
        cl.Program(context, "#include <pyopencl-complex.h>").build()
    except cl.Error:
        return False
    return True

print(compiles_python("a"), finds_its_own_header())
driver.patch_pyopencl()
print(compiles_python("b"), finds_its_own_header())
"""


def printed_by(code):
    return subprocess.run(
        [sys.executable, "-c", START + code], capture_output=True, text=True, check=True
    ).stdout.split()


def test_the_patches_of_pyopencl_are_still_needed_and_still_work():
    assert printed_by(BEFORE_AND_AFTER) == ["True", "True", "False", "False"]


def test_amds_driver_sees_the_gpu_that_ray_granted_and_no_hidden_options_get_through(monkeypatch):
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "1")
    monkeypatch.setenv("PYOPENCL_BUILD_OPTIONS", "-DX")
    code = "print(*map(os.environ.get, ['GPU_DEVICE_ORDINAL', 'PYOPENCL_BUILD_OPTIONS']))"
    assert printed_by(code) == ["1", "None"]
