import os
import subprocess
import sys

import pytest

from tunefleet.devices.trial import preemption

SPIN = "import time\nuntil = time.process_time() + 0.02\nwhile time.process_time() < until: pass"


@pytest.mark.parametrize(
    ("attempts", "taken", "kept"),
    [([(5, 0.1)], 1, 5), ([(9, 4), (5.2, 0)], 2, 5.2), ([(9, 4), (7, 2), (8, 3), (9, 4), (5, 0)], 4, 7)],
)
def test_a_sample_is_taken_again_while_its_threads_had_to_wait(monkeypatch, attempts, taken, kept):
    done = []
    monkeypatch.setattr(preemption, "waited_ms", lambda pid: sum(waited for _, waited in done))

    def take():
        done.append(attempts[len(done)])
        return done[-1][0]

    assert (preemption.undisturbed_sample(take, 1), len(done)) == (kept, taken)


def test_a_process_that_really_shares_its_core_is_seen_to_wait():
    core = {min(os.sched_getaffinity(0))}
    pinned = {"preexec_fn": lambda: os.sched_setaffinity(0, core)}
    kernel = f"for line in open(0):\n    exec({SPIN!r})\n    print(flush=True)"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    launches = []
    with (
        subprocess.Popen(["sh", "-c", '"$@"; true', "", sys.executable, "-c", kernel], **pipes, **pinned) as runner,
        subprocess.Popen(["sh", "-c", "while :; do :; done"], **pinned) as neighbour,
    ):

        def take():
            runner.stdin.write(b"\n")
            launches.append(runner.stdout.readline())
            return 20.0

        try:
            preemption.undisturbed_sample(take, runner.pid)
        finally:
            neighbour.kill()
    assert len(launches) == 4
