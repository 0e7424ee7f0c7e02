import os
import threading

import kernels
import psutil
import pytest

import tunefleet
from tunefleet.core.errors import InputError
from tunefleet.devices.host import memory_watch

MIB = 1 << 20
DECLARED = "void *malloc(size_t), *memset(void *, int, size_t), *mmap(); int fork(void), sleep(unsigned);"
# They stop at 2 GiB, so that a failing test harms nothing.
TAKE = "for (int i = 0; i < 128; i++) {{ void *volatile more = {}; memset(more, 1, 16 << 20); }} sleep(5);"
# The hogs come first, since with a best time a busy machine would prune them before they reach the limit.
HOGS = {
    "MALLOC": DECLARED + TAKE.format("malloc(16 << 20)"),
    "SHARED": DECLARED + TAKE.format("mmap((size_t)0, (size_t)16 << 20, 3, 0x21, -1, (size_t)0)"),
    "FORKED": DECLARED + "if (fork()) sleep(9);" + TAKE.format("malloc(16 << 20)"),
    "GOOD": kernels.GOOD,
    "RESERVES": DECLARED + "void *volatile range = mmap((size_t)0, (size_t)1 << 40, 0, 0x4022, -1, (size_t)0);",
}
HOGS["RESERVES"] += kernels.GOOD


@pytest.mark.slow
def test_a_config_that_takes_memory_without_end_fails_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNE_MEMORY_MB", "300")
    job = tunefleet.submit(kernels.write_workload(tmp_path, HOGS, "c"), ray=False, strategy="exhaustive", workers=1)
    rows = kernels.searched(None, job.job)
    assert {name for name, row in rows.items() if row["status"] == "ok"} == {"GOOD", "RESERVES"}
    for name in ("MALLOC", "SHARED", "FORKED"):
        assert rows[name]["status"] == "crashed" and "took over 300 MiB" in rows[name]["message"]


@pytest.mark.slow
def test_a_reference_that_takes_memory_without_end_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNE_MEMORY_MB", "200")
    hog = "[[np.ones(1 << 20) for _ in range(256)], __import__('time').sleep(5), 2 * x][-1]"
    with pytest.raises(InputError, match=r"answer.* ran out of memory"):
        tunefleet.submit(kernels.write_workload(tmp_path, ["GOOD"], "c", reference=hog), ray=False)


class Machine:
    """Children that grow side by side, each under a watch of its own."""

    def __init__(self, monkeypatch, free_mib, children):
        self.used = dict.fromkeys(range(children), 50 * MIB)
        self.scans = 0
        self.free = lambda: free_mib * MIB - sum(self.used.values())
        monkeypatch.setattr(memory_watch, "free_memory_bytes", self.free)
        monkeypatch.setattr(memory_watch, "memory_bytes", lambda: 100_000 * MIB)
        monkeypatch.setattr(memory_watch, "resident_bytes", self.scan)
        self.watches = {pid: memory_watch.MemoryWatch(pid) for pid in self.used}

    def scan(self, pid):
        self.scans += 1
        return self.used[pid]

    def grow(self, hogs):
        """Return the size at which each child was stopped, and the least that was ever free."""
        stopped, least = {}, self.free()
        while set(hogs) - set(stopped):
            for pid in set(hogs) - set(stopped):
                self.used[pid] += 20 * MIB
            least = min(least, self.free())
            for pid in list(self.used):
                if self.watches[pid].complaint():
                    stopped[pid] = self.used.pop(pid) / MIB
        return stopped, least / MIB


def test_a_hog_is_stopped_at_half_of_the_free_memory_and_seldom_measured(monkeypatch):
    machine = Machine(monkeypatch, 20_000, children=2)
    stopped, _ = machine.grow([0])
    assert list(stopped) == [0] and 9_900 < stopped[0] < 10_300
    assert machine.scans < 30


def test_many_hogs_together_leave_room_for_a_neighbour_with_large_data(monkeypatch):
    machine = Machine(monkeypatch, 20_000, children=9)
    machine.watches[8].grant(3_000 * MIB)
    machine.used[8] = 10_000 * MIB
    stopped, least = machine.grow(range(8))
    assert sorted(stopped) == list(range(8)) and least > 500


@pytest.mark.parametrize("hog_mib", [50, 4_000, 7_000, 9_900])
def test_with_precedence_a_child_gets_beside_a_hog_what_it_gets_alone(monkeypatch, hog_mib):
    machine = Machine(monkeypatch, 20_000, children=2)
    machine.used[1] = hog_mib * MIB
    with machine.watches[0].precedence(threading.Event()):
        stopped, least = machine.grow([0])
    assert stopped[0] > 9_800 and least > 3_000


def test_one_child_of_a_host_has_precedence_at_a_time(monkeypatch):
    monkeypatch.setattr(memory_watch, "_TURN_S", 0.2)
    machine = Machine(monkeypatch, 20_000, children=2)
    never = threading.Event()
    with machine.watches[1].precedence(never), machine.watches[0].precedence(never):
        assert machine.grow([0])[0][0] < 10_300


@pytest.mark.slow
def test_a_config_that_was_crowded_out_is_tried_again_with_precedence(tmp_path, monkeypatch):
    def free_of_600_mib():
        return 600 * MIB - max(memory_watch.resident_bytes(child.pid) for child in psutil.Process().children())

    monkeypatch.setattr(memory_watch, "free_memory_bytes", free_of_600_mib)
    monkeypatch.setattr(memory_watch, "_OWN_BYTES", 0)
    monkeypatch.setattr(memory_watch, "_SHARE", 1 / 3)  # As beside a hog.
    large = "static void *volatile more; if (!more) { memset(more = malloc(256 << 20), 1, 256 << 20); sleep(1); }"
    path = kernels.write_workload(tmp_path, {"LARGE": DECLARED + large + kernels.GOOD}, "c")
    job = tunefleet.submit(path, ray=False, workers=1)
    assert kernels.searched(None, job.job)["LARGE"]["status"] == "ok"


def test_what_ray_wants_free_is_left_free(monkeypatch):
    monkeypatch.setenv("RAY_RAYLET_PID", str(os.getpid()))
    monkeypatch.setenv("RAY_memory_usage_threshold", "0.82")
    _, least = Machine(monkeypatch, 20_000, children=1).grow([0])
    assert least > 18_500
