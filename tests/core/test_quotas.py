import math

import pytest

from tunefleet.core import quotas
from tunefleet.devices.host import cpu

GIB = 1 << 30


@pytest.fixture
def groups(tmp_path, monkeypatch):
    """Return a function that lays out this process's control groups."""
    monkeypatch.setattr(quotas, "_GROUPS", tmp_path)
    monkeypatch.setattr(quotas, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(quotas, "_MEMORY_INFO", tmp_path / "meminfo")
    monkeypatch.setattr(quotas, "_physical_bytes", lambda: 64 * GIB)

    def lay_out(files):
        for name, text in {"meminfo": f"MemAvailable: {50 << 20} kB", **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    quotas._memory_limits.cache_clear()
    yield lay_out
    quotas._memory_limits.cache_clear()


def test_the_limits_of_a_batch_job_hold_for_its_tasks(groups):
    groups(
        {
            "own": "0::/slurm/job_7/step_0/task_0",
            "slurm/job_7/memory.max": 8 * GIB,
            "slurm/job_7/memory.current": 7 * GIB,
            "slurm/job_7/memory.stat": f"anon {GIB}\nactive_file {GIB}\ninactive_file {2 * GIB}",
            "slurm/job_7/cpu.max": "250000 100000",
            "slurm/job_7/step_0/task_0/memory.max": "max",
            "slurm/job_7/step_0/task_0/cpu.max": "max 100000",
        }
    )
    assert (quotas.memory_bytes(), quotas.free_memory_bytes(), quotas.cpu_quota()) == (8 * GIB, 4 * GIB, 2.5)


def test_a_container_with_version_1_sees_its_own_group_as_the_root(groups):
    groups(
        {
            "own": "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n1:name=systemd:/docker/abc",
            "memory/memory.limit_in_bytes": 2 * GIB,
            "memory/memory.usage_in_bytes": 2 * GIB,
            "memory/memory.stat": f"active_file 0\ntotal_active_file {GIB}\ntotal_inactive_file 0",
            "cpu,cpuacct/cpu.cfs_quota_us": 400000,
            "cpu,cpuacct/cpu.cfs_period_us": 100000,
        }
    )
    assert (quotas.memory_bytes(), quotas.free_memory_bytes(), quotas.cpu_quota()) == (2 * GIB, GIB, 4)


def test_with_no_limits_the_machine_counts(groups):
    groups({"own": "4:memory:/\n1:cpu:/", "memory/memory.limit_in_bytes": 2**63 - 4096, "cpu/cpu.cfs_quota_us": -1})
    assert (quotas.memory_bytes(), quotas.free_memory_bytes(), quotas.cpu_quota()) == (64 * GIB, 50 * GIB, math.inf)


@pytest.mark.parametrize(("quota", "cores"), [("400000", 4), ("150000", 1), ("20000", 1), ("max", 64)])
def test_no_more_cores_are_used_than_the_quota_keeps_busy(groups, monkeypatch, quota, cores):
    groups({"own": "0::/", "cpu.max": f"{quota} 100000"})
    monkeypatch.setattr(cpu, "physical_cores", lambda: dict.fromkeys(range(64)))
    assert cpu.usable_cores() == cores
