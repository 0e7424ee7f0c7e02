"""What GPUs' OpenCL drivers do, on a layer that makes PoCL behave so. gpu_layer.c lists its settings."""

import fcntl
import json
import os
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import gpus
import kernels
import pytest
from commands import tune_here, tune_here_json, wait_for, write_workload
from rigs import Rig

import tunefleet
from tunefleet.cluster.pool.placement import choose_devices
from tunefleet.core.errors import TuneError
from tunefleet.devices.backend import Reuse
from tunefleet.devices.host.locks import Claim
from tunefleet.devices.protocol import Build
from tunefleet.devices.worker.prebuild import Prebuilder
from tunefleet.devices.worker.probe import probe
from tunefleet.devices.worker.supervisor import Supervisor
from tunefleet.storage.cache_folder import cache_folder
from tunefleet.storage.store import Store

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not Path("/usr/include/CL/cl_layer.h").exists(), reason="needs Debian's opencl-c-headers"),
]

ROCM = "AMD Accelerated Parallel Processing"
LIST = """
import json, pathlib
from tunefleet.backends.opencl import kfd
from tunefleet.backends.opencl.devices import list_devices
kfd.NODES = pathlib.Path("nodes")
print(json.dumps([device.uid for device, _ in list_devices()]))
"""


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("layer") / "layer.so"
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", path, Path(__file__).with_name("gpu_layer.c")], check=True)
    return path


@pytest.fixture(autouse=True)
def layer(library, tmp_path, monkeypatch):
    """Return a function that changes the layer's settings."""

    def configure(**settings):
        for name, value in settings.items():
            monkeypatch.setenv(f"LAYER_{name.upper()}", str(value))
        monkeypatch.setenv("OPENCL_SETTINGS", repr(settings))  # So that no earlier probe is remembered.

    monkeypatch.setenv("OPENCL_LAYERS", str(library))
    configure(log=tmp_path / "layer.log")
    (tmp_path / "layer.log").touch()
    return configure


def logged():
    return Path("layer.log").read_text().splitlines()


def devices():
    return probe(["opencl"]).devices


def rig_in(folder):
    return closing(Rig(devices()[0], folder))


def write_faulting(folder, order):
    """The config FAULTS has the work-group that the layer takes for an illegal address."""
    path = kernels.write_workload(folder, dict.fromkeys(order, kernels.GOOD))
    size = "[\"2 if V == 'FAULTS' else 1\"]"
    path.write_text(path.read_text().replace("global = [1]\nlocal = [1]", f"global = {size}\nlocal = {size}"))
    return path


def statuses(job):
    return {name: row["status"] for name, row in kernels.searched("tune-results", job.job).items()}


def test_a_dead_context_costs_only_its_own_config_though_none_is_known_to_be_good(layer, tmp_path):
    layer(sticky=1)
    with rig_in(tmp_path) as rig:
        trial = rig.open(write_faulting(tmp_path, ["FAULTS", "A", "B"]))
        assert [trial(name).status for name in ("FAULTS", "A", "FAULTS", "B")] == ["launch_error", "ok"] * 2


def test_a_job_in_exclusive_mode_survives_a_fault(layer, tmp_path):
    layer(sticky=1, exclusive=tmp_path / "gpu")
    path = write_faulting(tmp_path, ["A", "FAULTS", "B", "C"])
    job = tunefleet.submit(path, ray=False, strategy="exhaustive")
    assert statuses(job) == {"A": "ok", "FAULTS": "launch_error", "B": "ok", "C": "ok"}
    assert Store().rows("winners")


def test_builders_give_the_only_context_back_to_the_child_that_measures(layer, tmp_path):
    layer(exclusive=tmp_path / "gpu")
    (device,) = devices()
    builder = Supervisor(device, cache_folder(), tmp_path, threading.Event())
    builder.start()
    spare_cpus = [min(os.sched_getaffinity(0))]
    with (
        closing(Rig(device, tmp_path)) as rig,
        closing(Prebuilder(rig.supervisor, lambda: builder, spare_cpus)) as prebuilder,
    ):
        assert rig.open(write_faulting(tmp_path, ["A"]))("A").ok
        assert prebuilder.builders == 1
    assert "refused" in logged()


def test_a_gpu_that_another_job_has_locked_is_neither_launched_on_nor_broken():
    claim = Claim("another job")
    assert claim.take(["gpu-pci-0000:01:00"], 1)
    try:
        (device,) = devices()
    finally:
        claim.release()
    assert (device.fault, device.untried, logged()) == ("", True, [])


def test_a_job_waits_for_a_gpu_that_another_program_holds_for_a_while(layer, tmp_path):
    layer(exclusive=tmp_path / "gpu")
    with open("gpu", "w") as gpu:
        fcntl.flock(gpu, fcntl.LOCK_EX)
        assert "another process is using it" in tune_here("doctor", "--no-ray").stdout
        leaving = threading.Thread(target=lambda: wait_for(lambda: logged().count("refused") > 5) and gpu.close())
        leaving.start()
        job = tunefleet.submit(write_faulting(tmp_path, ["A"]), ray=False)
        leaving.join()
    assert statuses(job) == {"A": "ok"}


def listed_uids(**variables):
    variables["POCL_CACHE_DIR"] = "pocl"
    return json.loads(subprocess.check_output([sys.executable, "-c", LIST], env=os.environ | variables))


def test_amds_gpus_at_one_address_are_told_apart_by_their_domains_whichever_are_hidden(layer):
    for number, text in enumerate(["simd_count 0", *(f"simd_count 4\nlocation_id 512\ndomain {n}" for n in range(4))]):
        Path(f"nodes/{number}").mkdir(parents=True)
        Path(f"nodes/{number}/properties").write_text(text)
    layer(drivers=ROCM, gpus=";".join(["amd 2 0"] * 4))
    assert listed_uids() == [f"pci-000{domain}:02:00" for domain in range(4)]
    layer(gpus="amd 2 0")
    assert listed_uids(ROCR_VISIBLE_DEVICES="1,3", GPU_DEVICE_ORDINAL="1") == ["pci-0003:02:00"]


@pytest.mark.parametrize(
    ("drivers", "gpus", "uids"),
    [
        (ROCM, "amd 130 0;amd 130 1", ["pci-0000:82:00", "pci-0000:82:00.1"]),
        (ROCM, "amd 2 0;amd 2 0", ["pci-0000:02:00-0", "pci-0000:02:00-1"]),
        ("Intel;Intel", "pci 0 3;1:pci 1 3", ["pci-0000:03:00", "pci-0001:03:00"]),
        ("Intel;Intel", "plain;1:plain", ["0", "1"]),
    ],
)
def test_no_gpu_is_dropped_or_shares_a_lock_with_another(layer, drivers, gpus, uids):
    layer(drivers=drivers, gpus=gpus)
    assert [uid.rpartition("/")[2] for uid in listed_uids()] == uids


@pytest.mark.parametrize(("mesa", "gpu"), [("rusticl", "pci 0 3"), ("Clover", "plain")])
def test_a_second_driver_for_one_gpu_is_a_spare_with_the_same_lock(layer, mesa, gpu):
    layer(drivers=f"{mesa};{ROCM}", gpus=f"{gpu};1:amd 3 0")
    node = probe(["opencl"])
    (usual,) = choose_devices(node, "opencl", ["all"])
    (spare,) = choose_devices(node, "opencl", [mesa])
    assert usual.driver.startswith(ROCM) and spare.spare
    assert usual.lock_name == spare.lock_name


@pytest.mark.parametrize("ticks", [0, 0.025, 40])
def test_a_driver_whose_timer_is_wrong_is_not_used(layer, ticks):
    layer(timer=ticks)
    assert "timer does not work" in devices()[0].fault


def test_a_spare_is_proven_by_the_worker_that_takes_it(layer, tmp_path):
    layer(drivers=f"{ROCM};rusticl", gpus="amd 3 0;1:pci 0 3")
    spare = devices()[1]
    layer(timer=0)
    with (
        closing(Rig(spare, tmp_path)) as rig,
        closing(Prebuilder(rig.supervisor, None, [])),
        pytest.raises(TuneError, match="timer does not work"),
    ):
        rig.supervisor.start()


@pytest.mark.slow
@pytest.mark.heavy
def test_an_unknown_driver_may_take_long_over_a_first_launch(layer, tmp_path):
    layer(drivers="rusticl")
    with rig_in(tmp_path) as rig:
        trial = rig.open(kernels.write_workload(tmp_path, ["GOOD", "ALSO_GOOD"]), launch_s=60)
        assert trial("GOOD").ok
        rig.supervisor.stop()
        layer(late_ms=2000)
        assert trial("ALSO_GOOD").status == "ok"


def test_a_configs_own_build_has_its_arguments_checked_even_after_its_binary_was_loaded(tmp_path):
    path = kernels.write_workload(tmp_path, ["GOOD"])
    path.write_text(path.read_text().replace('type = "int"', 'type = "float"'))
    with rig_in(tmp_path) as rig:
        rig.open(path)

        def is_refused(reuse):
            return rig.supervisor.run(rig.study_state.case, Build({"V": "GOOD"}, reuse)).bad_workload

        assert is_refused(Reuse.NONE)
        rig.supervisor.stop()
        assert [is_refused(Reuse.ANY), is_refused(Reuse.ALONE)] == [False, True]


def test_an_accelerator_is_not_taken_for_a_gpu(layer):
    layer(gpus="accelerator")
    assert [device.facts.kind for device in devices()] == ["other"]


@pytest.mark.slow
@pytest.mark.heavy
def test_an_amd_gpu_has_its_boards_name_and_keeps_a_class_that_is_stored_under_its_instruction_set(layer, tmp_path):
    path = write_faulting(tmp_path, ["A"])
    layer(drivers=ROCM, gpus="amd 3 0")
    (earlier,) = tunefleet.submit(path, ray=False).studies
    assert earlier.device_class.startswith("gfx942 | ")

    layer(board="AMD Instinct MI300X")
    for wish in ([], ["--device", "mi300"], ["--device", "gfx942"]):
        assert tune_here_json("best", path, *wish)["exact"]
    (again,) = tunefleet.submit(path, ray=False, device="mi300").studies
    assert (again.device_class, again.reused) == (earlier.device_class, 1)

    (anew,) = tunefleet.submit(path, ray=False, device="gfx942", store="another").studies
    assert anew.device_class.startswith("AMD Instinct MI300X | ")
    assert Store("another").rows("winners")


@pytest.mark.slow
@pytest.mark.heavy
def test_a_cold_sample_overwrites_more_than_the_cache_that_a_gpu_reports(tmp_path):
    code = f"""
import pathlib
from tunefleet.backends.opencl.backend import OpenCLBackend
from tunefleet.devices.backend import Context
from tunefleet.devices.deadline import StepWatch
context = Context(pathlib.Path({str(cache_folder())!r}), StepWatch(), 1, "opencl")
OpenCLBackend(OpenCLBackend.devices(context)[0], context)._evict_caches()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert logged() == [f"launch {(512 << 20) // 16}"]


@gpus.needs_standin
def test_an_nvidia_gpu_is_metered_through_its_address(cuda, layer, tmp_path):
    """To the stand-in's NVML, which sees none of these launches, the card draws 10 W all the time."""
    layer(gpus="pci 0 240", vendor="NVIDIA Corporation")
    path = write_workload(tmp_path, configs=1, fault="for (volatile int k = 0; k < 1000; k++) {}")
    path.write_text(path.read_text() + '[objective]\nminimise = "energy_j"')
    assert tune_here_json("check", path)["metrics"]["power_w"] == pytest.approx(10, rel=0.3)
