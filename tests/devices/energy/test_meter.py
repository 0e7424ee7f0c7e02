"""The meter on a simulated device, whose counter lags as a real one does, and whose clock is simulated too."""

import random

import pytest

from tunefleet.devices.backend import NoEnergyError
from tunefleet.devices.energy import meter
from tunefleet.devices.energy.meter import Meter
from tunefleet.devices.energy.nvml import NvmlCounter
from tunefleet.devices.energy.rapl import RaplCounter

IDLE_W = 60
KERNEL_W = 300
RESTORE_W = 450


class Simulation:
    """It is the clock and the counter."""

    def __init__(self, like, seed):
        self.step_s = like.step_s
        self.window_s = like.window_s
        self.random = random.Random(seed)
        self._now_s = self.random.random()
        self._used_j = 0.0
        self._shown_j = 0.0

    def spend(self, seconds, watts):
        end_s = self._now_s + seconds
        last_step_s = end_s // self.step_s * self.step_s
        if last_step_s > self._now_s:
            self._shown_j = self._used_j + (last_step_s - self._now_s) * watts
        self._used_j += seconds * watts
        self._now_s = end_s

    def monotonic(self):
        return self._now_s

    def sleep(self, seconds):
        self.spend(seconds, IDLE_W)

    def joules(self):
        self.sleep(2e-5)
        return self._shown_j

    def require_alone(self):
        pass

    def load(self, launch_s, restore_s):
        def run(count):
            self.sleep(self.random.uniform(1e-4, 1e-3))  # The host leaves a gap.
            self.spend(
                count * (launch_s + restore_s), (launch_s * KERNEL_W + restore_s * RESTORE_W) / (launch_s + restore_s)
            )
            return count * launch_s * 1e3

        return run


@pytest.mark.parametrize("like", [NvmlCounter, RaplCounter])
@pytest.mark.parametrize("restore_share", [0, 0.5])
@pytest.mark.parametrize("launch_s", [2e-6, 1e-3, 5e-3, 0.03, 0.17, 2])
def test_a_launch_is_billed_for_itself_alone(like, launch_s, restore_share, monkeypatch):
    restore_s = restore_share * launch_s
    for seed in range(5):
        device = Simulation(like, seed)
        monkeypatch.setattr(meter, "time", device)
        untimed_part = device.load(0, restore_s) if restore_s else None
        energy = Meter(lambda device=device: device).read(device.load(launch_s, restore_s), untimed_part)
        assert energy == pytest.approx((KERNEL_W * launch_s, KERNEL_W), rel=0.02)


def test_a_counter_that_stands_still_gives_no_energy(monkeypatch):
    device = Simulation(NvmlCounter, 0)
    monkeypatch.setattr(meter, "time", device)
    monkeypatch.setattr(device, "joules", lambda: 5.0)
    with pytest.raises(NoEnergyError, match="did not move"):
        Meter(lambda: device).read(device.load(1e-3, 0), None)
