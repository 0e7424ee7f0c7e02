import subprocess
import sys

import pytest

from tunefleet.devices.host.processes import resident_bytes

FAMILY = """
import mmap, os, sys
def take(flags):
    block = mmap.mmap(-1, 64 << 20, flags)
    block[::4096] = bytes(len(block) // 4096)
    return block
{before}
os.fork()
os.fork()
{after}
os.write(1, b".")
sys.stdin.read()
"""


@pytest.mark.parametrize("flags", ["mmap.MAP_PRIVATE", "mmap.MAP_SHARED"])
@pytest.mark.parametrize(("when", "blocks"), [("before", 1), ("after", 4)])
def test_memory_counts_once_however_many_processes_share_it(flags, when, blocks):
    steps = {"before": "", "after": "block[::4096]"} | {when: f"block = take({flags})"}
    program = [sys.executable, "-c", FAMILY.format(**steps)]
    with subprocess.Popen(program, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.read(4)
        assert 0 <= resident_bytes(process.pid) / 2**20 - 64 * blocks < 32
