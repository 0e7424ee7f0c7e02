"""Prints figures beside their targets, and none that come from the stand-in driver."""

import math
import sys

from tunefleet.inspection import local_device

REHEARSAL_HELP = "run at tiny sizes and print no figures, as the stand-in driver needs"


class Targets:
    """In a rehearsal all is worked out, but nothing is shown or judged."""

    def __init__(self, is_rehearsal=False):
        self._is_rehearsal = is_rehearsal
        self._missed = []

    def show(self, label, value, unit):
        self._print(label, f"{value:,.4g} {unit}")

    def judge(self, label, value, least, most=math.inf):
        target = f"at least {least}"
        if most < math.inf:
            target = f"{least} to {most}"
        verdict = "met"
        if not least <= value <= most:
            verdict = "MISSED"
            self._missed.append(label)
        self._print(label, f"{value:.3f} (target: {target}) {verdict}")

    def _print(self, label, figure):
        if self._is_rehearsal:
            figure = "rehearsed"
        print(f"{label}: {figure}", flush=True)

    def exit_if_missed(self):
        if self._missed and not self._is_rehearsal:
            sys.exit(f"Missed: {'; '.join(self._missed)}")


def gpu_for(workload, is_rehearsal):
    device = local_device(workload, ["gpu"], 1)
    if "stand-in" in device.facts.name.lower() and not is_rehearsal:
        sys.exit(f"The times of {device.facts.name} say nothing of speed. Use a real GPU, or --rehearse.")
    print(device.device_class, flush=True)
    return device
