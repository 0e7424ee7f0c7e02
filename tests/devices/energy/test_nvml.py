"""Energy on a GPU. The stand-in uses 2 µJ in each nanosecond of its clock, and 100 µJ more for each square root."""

import json
from pathlib import Path

import gpus
import pytest
from commands import tune_here, tune_here_json

import tunefleet
from tunefleet.devices.backend import NoEnergyError
from tunefleet.devices.device import Device
from tunefleet.devices.energy.sources import open_counter
from tunefleet.storage.store import Store
from tunefleet.workloads.facts import DeviceFacts

SOURCE = """
extern "C" __global__ void work(const float *z, float *y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float x = z[i];
    #pragma unroll 1
    for (int k = 0; k < ROOTS; k++) asm volatile("sqrt.rn.f32 %0, %0;" : "+f"(x));
    #pragma unroll 1
    for (int k = 0; k < STEPS; k++) asm volatile("neg.f32 %0, %0;" : "+f"(x));
    y[i] = x != x ? 0 : z[i] + 1;
}
"""
WORKLOAD = """
arguments = [
    { name = "z", type = "float", shape = "n", fill = { low = 1, high = 2 } },
    { name = "y", type = "float", shape = "n", access = "ACCESS" },
]
problem = { n = 256 }
launch = { grid = "n // 256", block = 256 }
space.parameters.WAY = [2, 1, 0]
objective.minimise = ["time_ms", "energy_j"]
[kernel]
source = "work.cu"
function = "work"
defines = { ROOTS = "[10, 0, 10][WAY]", STEPS = "[0, 40, 60][WAY]" }
"""
ROOTS = {0: 10 * 256, 1: 0, 2: 10 * 256}


def write(access="inout"):
    Path("work.cu").write_text(SOURCE)
    Path("work.toml").write_text(WORKLOAD.replace("ACCESS", access))
    return "work.toml"


def true_joules(config, time_ms):
    return (2 * time_ms * 1e6 + 100 * ROOTS[config["WAY"]]) / 1e6 + 10 * time_ms / 1e3


@gpus.needs_standin
@pytest.mark.slow
def test_the_front_has_the_fastest_and_the_thriftiest(cuda, monkeypatch):
    monkeypatch.setenv("STANDIN_PID_OFFSET", "5000000")
    path = write(access="out")
    (study,) = tunefleet.submit(path, ray=False, workers=1).studies
    assert [placed["config"] for placed in study.front] == [{"WAY": 0}, {"WAY": 1}]
    for placed in study.front:
        metrics = placed["metrics"]
        joules = true_joules(placed["config"], metrics["time_ms"])
        assert metrics["energy_j"] == pytest.approx(joules, rel=0.02)
        assert metrics["power_w"] == pytest.approx(joules / metrics["time_ms"] * 1e3, rel=0.02)
    assert tunefleet.best(path, minimise="energy_j").config == {"WAY": 1}


@gpus.needs_standin
@pytest.mark.slow
def test_restores_and_evictions_are_not_billed(cuda):
    checked = tune_here_json("check", write(), "--problem", "n=16384", "--cache", "cold", "--config", "WAY=1")
    assert checked["metrics"]["energy_j"] == pytest.approx(true_joules({"WAY": 1}, checked["time_ms"]), rel=0.02)


@gpus.needs_standin
@pytest.mark.slow
def test_no_energy_is_stored_while_another_process_is_on_the_card(cuda, monkeypatch):
    monkeypatch.setenv("STANDIN_STRANGER", str(Path(write()).absolute()))
    done = tune_here("submit", "work.toml", "--no-ray", "--budget", 1, code=1)
    assert "no energy was measured: another process is on the card" in done.stderr
    (row,) = Store(None).rows("trials", phase="search")
    assert row["status"] == "ok" and "energy_j" not in row["extra"]


@gpus.needs_standin
@pytest.mark.slow
@pytest.mark.parametrize(("meter", "cause"), [("none", "Volta"), ("denied", "may not read"), ("mig", "split by MIG")])
def test_a_card_that_cannot_be_metered_is_refused(cuda, monkeypatch, meter, cause):
    monkeypatch.setenv("STANDIN_METER", meter)
    assert cause in tune_here("submit", write(), "--no-ray", code=1).stderr


@pytest.mark.parametrize(
    ("name", "vendor", "cause"), [("MI250", "AMD", "its maker is AMD"), ("A100 MIG 1g.5gb", "NVIDIA", "split by MIG")]
)
def test_an_amd_gpu_and_a_slice_are_refused_by_name(name, vendor, cause):
    with pytest.raises(NoEnergyError, match=cause):
        open_counter(Device("opencl", "pci-0000:01:00", "any", DeviceFacts("gpu", name, vendor)))


@pytest.mark.skipif(not gpus.IS_REAL, reason="this needs a real GPU")
def test_a_real_cards_readings_repeat_and_are_plausible():
    checks = [tune_here_json("check", write(), "--problem", f"n={2**24}") for _ in range(3)]
    print(json.dumps([[check["time_ms"], check["metrics"], check["message"]] for check in checks]))
    energies = [check["metrics"]["energy_j"] for check in checks]
    assert max(energies) < 1.1 * min(energies)
    assert all(20 < check["metrics"]["power_w"] < 1500 for check in checks)
