from pathlib import Path

import gpus
import pytest

from tunefleet.devices.device import Device
from tunefleet.devices.host.locks import Claim
from tunefleet.devices.worker.probe import pick_granted, probe
from tunefleet.workloads.facts import DeviceFacts


@pytest.mark.slow
@gpus.needs_standin
def test_only_the_gpus_that_no_job_holds_are_launched_on(cuda, monkeypatch, tmp_path):
    monkeypatch.setenv("STANDIN_GPUS", "2")
    held, _ = probe(["cuda"]).devices
    monkeypatch.setenv("STANDIN_LOG", str(tmp_path / "log"))
    claim = Claim("another job")
    assert claim.take([held.lock_name], 1), "the probe has let its locks go"
    try:
        devices = probe(["cuda"]).devices
    finally:
        claim.release()
    assert [(device.fault, device.untried) for device in devices] == [("", True), ("", False)]
    assert {line.split()[2] for line in Path("log").read_text().splitlines() if line.startswith("launch")} == {"1"}


def test_a_second_driver_that_shows_the_hidden_gpus_does_not_confuse_a_grant(monkeypatch):
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "1")
    listed = [("b", "ROCm"), ("a", "rusticl"), ("b", "rusticl")]
    devices = [Device("opencl", uid, driver, DeviceFacts("gpu", vendor="AMD")) for uid, driver in listed]
    assert pick_granted(devices, "1") == "b"
