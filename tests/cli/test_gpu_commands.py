"""What the commands about the machine, `init` and `check --target` make of GPUs and their languages."""

from dataclasses import replace
from pathlib import Path

import pytest
from commands import tune_here, tune_here_json

import tunefleet
from tunefleet.devices.device import Device, no_driver
from tunefleet.workloads.facts import DeviceFacts
from tunefleet.workloads.languages import BUILT_IN

CPU = Device("opencl", "0", "PoCL", DeviceFacts(name="Xeon"))
NATIVE = Device("c", "0", "gcc", DeviceFacts(name="Xeon"))
BY_OPENCL = Device("opencl", "pci-1", "ICD 1", DeviceFacts(kind="gpu", name="A100"))
BY_CUDA = Device("cuda", "pci-1", "NVRTC 2", DeviceFacts(kind="gpu", name="A100", arch="sm_80", warp_size=32))


@pytest.fixture
def machine(monkeypatch):
    """Return a function that says what the probes find, and the probe of which language crashes."""

    def have(*devices, crashing=None):
        class Prober:
            def __init__(self, language):
                self._language = language

            def proven_devices(self, prove_spares):
                if self._language == crashing:
                    raise tunefleet.TuneError("the process that lists devices was killed by SIGSEGV")
                return [each for each in devices if each.language == self._language]

            def close(self):
                pass

        monkeypatch.setattr("tunefleet.devices.worker.probe._Prober", Prober)
        monkeypatch.setattr("tunefleet.devices.worker.probe.remember_devices", lambda *_: None)
        monkeypatch.setattr("tunefleet.devices.worker.probe.missing_package", lambda language: None)
        monkeypatch.setattr("platform.node", lambda: "here")

    return have


def test_a_gpu_is_listed_once_with_its_languages(machine):
    broken = replace(BY_OPENCL, uid="pci-2", fault="no")
    machine(CPU, BY_OPENCL, broken, NATIVE, BY_CUDA, replace(BY_CUDA, uid="pci-2"))
    listed = tune_here_json("devices")
    languages = [["opencl"], ["opencl", "cuda", "python"], ["c"], ["cuda", "python"]]
    assert [each["languages"] for each in listed] == languages
    both = listed[1]
    assert (both["language"], both["device_class"]) == ("opencl", BY_OPENCL.device_class)
    assert both["device_classes"] == {"opencl": BY_OPENCL.device_class, "cuda": BY_CUDA.device_class}
    assert (both["arch"], both["warp_size"], both["workers"]) == ("sm_80", 32, 1)
    assert "here  opencl,cuda,python  gpu   A100  sm_80  ICD 1; NVRTC 2  1" in tune_here("devices").stdout


def test_a_machine_with_no_gpu_has_no_column_for_one_whatever_its_probe_does(machine):
    machine(CPU, NATIVE, crashing="cuda")
    lines = tune_here("devices").stdout.splitlines()
    assert lines[0].split() == ["node", "language", "kind", "name", "driver", "workers"]
    assert len(lines) == 3


@pytest.mark.slow
def test_cpus_have_no_architecture_and_no_warps():
    cpus = [each for each in tune_here_json("devices") if each["kind"] == "cpu"]
    assert {each["language"] for each in cpus} >= {"opencl", "c"}
    assert {(each["arch"], each["warp_size"]) for each in cpus} == {("", 0)}


def lines_about(word, code=0):
    return [line for line in tune_here("doctor", "--no-ray", code=code).stdout.splitlines() if word in line]


@pytest.mark.parametrize(
    ("found", "cause"),
    [([no_driver(BUILT_IN["cuda"], "there is no libcuda\nat all")], "there is no libcuda"), ([], "lists no GPU")],
)
def test_doctor_says_one_calm_line_of_a_missing_gpu_language(machine, found, cause):
    machine(CPU, NATIVE, *found)
    (line,) = lines_about("CUDA")
    assert line.startswith("note ") and line.endswith(f"{cause}. Only .cu kernels need it.")
    assert tune_here_json("doctor", "--no-ray")["ok"]


def test_doctor_reports_a_gpu_for_each_language_and_warns_of_one_that_fails(machine):
    machine(CPU, NATIVE, BY_OPENCL, BY_CUDA, replace(BY_CUDA, uid="pci-2", fault="it is on fire"))
    assert lines_about("A100") == [
        "ok      OpenCL on A100 (ICD 1): built and launched a test kernel",
        "ok      CUDA on A100 (NVRTC 2): built and launched a test kernel",
        "warning CUDA on A100 (NVRTC 2): it is on fire",
    ]


@pytest.mark.parametrize(("crashing", "code"), [("cuda", 0), ("opencl", 1)])
def test_a_probe_that_crashes_hides_no_other_language(machine, crashing, code):
    machine(CPU, NATIVE, BY_CUDA, crashing=crashing)
    (line,) = lines_about("SIGSEGV", code)
    assert line.startswith("warning") and BUILT_IN[crashing].title in line
    assert len(lines_about("built and launched", code)) == 2


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_language_has_a_starter(name):
    written = tune_here_json("init", "new", "--language", name.upper())
    assert written["files"] == ["new/saxpy.toml", "new/reference.py", f"new/saxpy{BUILT_IN[name].suffixes[0]}"]
    assert tunefleet.load_workload(written["workload"]).kernel.language == name


def test_init_refuses_an_unknown_language_and_writes_nothing():
    assert "Did you mean 'cuda'?" in tune_here("init", "--language=cdua", code=2).stderr
    assert not list(Path().iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["c", "cuda"])  # HIP's has the same text as CUDA's.
def test_a_starter_tunes_and_its_winner_is_shown(name, gpu_driver):
    tune_here("init", "--language", name)
    with gpu_driver(name):
        stdout = tune_here("submit", "saxpy.toml", "--no-ray", "--budget=2", "--problem=n=3000").stdout
        shown = tune_here("best", "saxpy.toml", "--problem=n=3000").stdout
    assert "2 trial(s): 2 ok" in stdout and "exact     yes" in shown
    for text in (stdout, shown):
        assert (" registers, 0 bytes spilled" in text) == (name == "cuda")
    assert ("launch    saxpy: grid [" in shown) == (name == "cuda")


@pytest.mark.slow
def test_a_build_for_a_target_shows_the_launch_and_what_the_kernel_needs():
    tune_here("init", "--language=cuda")
    shown = tune_here("check", "saxpy.toml", "--target=SM_90", "--config=BLOCK=256,WORK=2").stdout
    assert "launch    saxpy: grid [40], block [256], 0 bytes of dynamic shared memory" in shown
    assert " registers, 0 bytes spilled, 0 bytes of shared memory" in shown and "status    built" in shown
    Path("saxpy.cu").write_text("mistake")
    failed = tune_here_json("check", "saxpy.toml", "--target=sm_80", code=1)
    assert (failed["status"], failed["registers"]) == ("compile_error", None)
    assert "saxpy.cu:1" in failed["message"]


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("opencl", ["--target=sm_90"], "OpenCL kernels are built for the device that runs them"),
        ("cuda", ["--target=gfx942"], "name a CUDA architecture"),
        ("cuda", ["--target=sm_90", "--sweep=n=1..3"], "cannot go with --sweep or --device"),
        ("cuda", ["--target=sm_90", "--device=gpu"], "cannot go with --sweep or --device"),
    ],
)
def test_a_target_that_makes_no_sense_is_refused(name, options, cause):
    tune_here("init", "--language", name)
    assert cause in tune_here("check", "saxpy.toml", *options, code=2).stderr
