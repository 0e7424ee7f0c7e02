"""A function that queues work on the CUDA stand-in, which can run no real array library."""

import os
import shutil
from pathlib import Path

import gpus
import pytest
from python_kernels import rig_for, write_workload

from tunefleet.devices.worker.probe import probe

pytestmark = [pytest.mark.slow, gpus.needs_standin]

CODE = """
import time
import numpy as np
import cupy
from cuda.bindings import driver
from tunefleet.backends.gpu.nvrtc import Nvrtc

SOURCE = 'extern "C" __global__ void twice(float *x, float *y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }'
assert cupy.in_use["device"] == 0  # What a module makes as it is imported must lie on the same GPU.
image = Nvrtc().compile(SOURCE, "sm_90", [], []).image
twice = driver.cuModuleGetFunction(driver.cuModuleLoadData(image)[1], b"twice")[1]

def run(n, x, y, V):
    time.sleep(0.02)
    addresses = np.array([x.address, 8 if V == "faults" else y.address], np.uint64)
    pointers = addresses.ctypes.data + np.array([0, 8], np.uint64)
    stream = cupy.in_use["stream"]
    driver.cuLaunchKernel(twice, 1, 1, 1, n + (V == "strays"), 1, 1, 0, stream, pointers.ctypes.data, 0)
    if V in ("waits", "faults") and driver.cuStreamSynchronize(stream)[0]:
        raise RuntimeError("the library's own words")
"""


def test_a_function_is_timed_on_the_device_and_its_faults_are_the_gpus(cuda, tmp_path, monkeypatch):
    (site := tmp_path / "site").mkdir()
    shutil.copy(Path(__file__).with_name("cupy_standin.py"), site / "cupy.py")
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    path = write_workload(CODE, ["queues", "waits", "strays", "faults"], kernel='arrays = "cupy"')
    (scratch := tmp_path / "scratch").mkdir()
    with rig_for("python-gpu", scratch) as rig:
        trial = rig.open(path)
        queued = trial("queues")
        assert queued.ok, queued.message
        assert queued.time_ms < 1 and "waits_for_device" not in queued.extra  # The stand-in counts instructions.
        assert trial("waits").ok
        assert "y: written up to 4 bytes past its end" in trial("strays").message
        faulted = trial("faults")
        assert (faulted.status, faulted.message) == ("memory_error", "run failed: CUDA_ERROR_ILLEGAL_ADDRESS")
        assert trial("queues").ok


def test_a_gpu_has_one_lock_whichever_language_finds_it(cuda):
    by_cuda, by_python = probe(["cuda", "python-gpu"]).devices
    assert not by_python.fault
    assert by_python.lock_name == by_cuda.lock_name
