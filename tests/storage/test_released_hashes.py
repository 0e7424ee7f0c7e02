"""`format-1-hashes` was written by a released version, with pretend times. Never write it anew.

Between them, its workloads and its devices set every field that went into that version's hashes. So these tests fail
if such a field is renamed, which would make users' stores stale.
"""

import shutil
from pathlib import Path

import pytest
from stores import pretend, pretend_machine

import tunefleet
from tunefleet.devices.device import Device
from tunefleet.storage.store import Store
from tunefleet.workloads.facts import DeviceFacts

FACTS = DeviceFacts("cpu", "alpha", "Some Vendor", 1, 256, 32768, 8, ("avx2", "fma"))
OPENCL = Device("opencl", "0", "driver", FACTS)
NATIVE = Device("c", "host", "cc (Some Linux 12.2.0-1) 12.2.0", FACTS)


@pytest.fixture(autouse=True)
def _store_and_workloads():
    shutil.copytree(Path(__file__).with_name("format-1-hashes"), "tune-results")
    for job in Store().rows("jobs"):
        for file in job["files"]:
            path = Path(file["name"])
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(file["content"])


@pytest.mark.parametrize(("file", "device"), [("opencl.toml", OPENCL), ("native.toml", NATIVE), ("t1.json", OPENCL)])
def test_the_winner_is_exact_the_trials_are_reused_and_a_new_job_has_the_same_hashes(file, device):
    with pretend_machine(device) as checks:
        choice = tunefleet.best(file)
    assert (choice.config, choice.exact, checks) == ({"V": 4}, True, [])

    job = pretend(file, lambda device, problem, config: 4 / config["V"], devices=[device])
    assert (job.studies[0].reused, job.studies[0].trials) == (3, 0)

    hashes = ["source_hash", "fingerprint", "device_class"]
    released, new = Store().rows("winners", hashes, workload=job.workload)
    assert new == released
