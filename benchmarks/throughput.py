"""Evaluates whole spaces from cold caches, with tunefleet and then with Kernel Tuner, and compares their speed."""

import argparse
import statistics
from pathlib import Path

from common import instance_here, print_table, run_job
from peer import run_peer

from tunefleet.workloads.spaces import build_space

KERNELS = {"smooth": "small OpenCL", "scale": "C with intrinsics", "heavy": "slow code generation"}


def rate(moments):
    """Configs per second, from when the first was done."""
    return (len(moments) - 1) / (max(moments) - min(moments))


def row(name, with_peer):
    path = Path(__file__).parent / "kernels" / f"{name}.toml"
    seconds, trials, _ = run_job(path, "--budget=all")
    assert all(each["status"] == "ok" for each in trials)
    ours, compile_ms = rate([each["at"] for each in trials]), statistics.fmean(each["compile_ms"] for each in trials)
    cells = [KERNELS[name], len(trials), f"{compile_ms:.0f}", f"{ours:.1f}", f"{seconds:.0f} s"]
    if not with_peer:
        return cells
    instance, _ = instance_here(path)
    peer_seconds, peer_trials = run_peer(instance, list(build_space(instance)))
    assert len(peer_trials) == len(trials)
    theirs = rate([at for at, _, _ in peer_trials])
    return [*cells, f"{theirs:.2f}", f"{peer_seconds:.0f} s", f"{ours / theirs:.1f}", f"{peer_seconds / seconds:.1f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", default=list(KERNELS))
    parser.add_argument("--alone", action="store_true", help="leave Kernel Tuner out")
    arguments = parser.parse_args()
    header = ["Kernel", "Configs", "Build, ms", "Configs/s", "Job", "Peer's configs/s", "Peer's job", "Ratio", "Whole"]
    print_table(header, (row(name, not arguments.alone) for name in arguments.kernels))
