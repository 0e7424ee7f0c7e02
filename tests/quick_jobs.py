"""Commands whose jobs beat often, so that tests of outages need not wait long."""

import sys

import commands
import pytest
from commands import Running

_QUICK_TUNE = """
import runpy
from datetime import timedelta
from tunefleet.storage import claims, jobs
jobs.DEAD_AFTER = claims.CLAIM_LASTS = timedelta(seconds={dead_after_s})
from tunefleet.storage import writer
writer.FLUSH_S = writer.HEARTBEAT_S = 0.2
runpy.run_module("tunefleet", run_name="__main__")
"""


def running_quickly(*arguments, dead_after_s=15):
    """Start a command whose job beats often, and which gives another job up for dead after so long."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(commands, "TUNE", (sys.executable, "-c", _QUICK_TUNE.format(dead_after_s=dead_after_s)))
        return Running(*arguments)
