import fcntl
import os
import pty
import signal
import subprocess
import termios
import threading
from contextlib import suppress
from pathlib import Path

import kernels
import psutil
import pytest
from commands import PATIENCE_S, TUNE, Running, is_alive, searched, tune, wait_for, write_workload

from tunefleet.storage.jobs import read_jobs
from tunefleet.storage.store import Store

ENDLESS = ("--budget=all", "--workers=1", "--no-ray")
PATIENT = (f"--timeout={PATIENCE_S}", "--workers=1", "--no-ray")


def states():
    return [record.state for record in read_jobs(Store())]


def write_held_workload(folder):
    """Write a workload of one config, whose job cannot end until there is a file named `go`."""
    wait = f'int access(const char *, int), usleep(unsigned); while (access("{folder}/go", 0)) usleep(50000);'
    return kernels.write_workload(folder, {"HELD": wait + kernels.GOOD}, "c")


def ignore_hangup():
    signal.signal(signal.SIGHUP, signal.SIG_IGN)


def heed_hangup():
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.mark.slow
def test_a_hangup_ends_a_job_in_good_order(tmp_path):
    with Running("submit", write_workload(tmp_path), *ENDLESS, preexec_fn=heed_hangup) as run:
        run.until(searched)
        run.process.send_signal(signal.SIGHUP)
        assert "Next: tune resume" in run.finish(130).stdout
        wait_for(lambda: not run.survivors())
    assert states() == ["interrupted"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prepare", "code", "state"), [(heed_hangup, 130, "interrupted"), (ignore_hangup, 0, "finished")]
)
def test_a_lost_terminal_does_not_fail_a_job(prepare, code, state, tmp_path):
    ours, theirs = pty.openpty()
    enough = threading.Event()

    def take_terminal():
        prepare()
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    def read_and_close():
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while not enough.is_set():
                terminal.read(1 << 16)

    reader = threading.Thread(target=read_and_close, daemon=True)
    with subprocess.Popen(
        [*TUNE, "submit", write_held_workload(tmp_path), *PATIENT],
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
        env=os.environ | {"TERM": "xterm"},
        start_new_session=True,
        preexec_fn=take_terminal,
    ) as process:
        try:
            os.close(theirs)
            reader.start()
            wait_for(states)
            enough.set()
            reader.join(PATIENCE_S)
            assert not reader.is_alive()
            if state == "finished":
                Path("go").touch()
            assert process.wait(PATIENCE_S) == code
        finally:
            process.kill()
    assert states() == [state]


@pytest.mark.slow
@pytest.mark.parametrize(("prepare", "state"), [(heed_hangup, "cancelled"), (ignore_hangup, "finished")])
def test_a_detached_job_heeds_a_hangup_unless_it_was_started_to_ignore_it(prepare, state, tmp_path):
    tune("submit", write_held_workload(tmp_path), *PATIENT, "--detach", preexec_fn=prepare)
    (runner,) = [
        process
        for process in psutil.process_iter(["cmdline", "cwd"])
        if process.info["cwd"] == str(tmp_path) and "tunefleet.cluster.detached.main" in (process.info["cmdline"] or [])
    ]
    try:
        runner.send_signal(signal.SIGHUP)
        if state == "finished":
            Path("go").touch()
        wait_for(lambda: not is_alive(runner))
    finally:
        with suppress(psutil.NoSuchProcess):
            runner.kill()
    assert states() == [state]
