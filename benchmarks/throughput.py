"""Evaluates whole spaces from cold caches, with tunefleet and then with Kernel Tuner, and compares their speed."""

import argparse
import statistics
from pathlib import Path

from common import print_table, rate, run_job
from measuring import instance_here
from peer import run_peer

from tunefleet.workloads.spaces import build_space

KERNELS = {
    "stencil": "OpenCL stencil",
    "smooth": "small OpenCL",
    "scale": "C with intrinsics",
    "heavy": "slow code generation",
}


def row(name, with_peer):
    path = Path(__file__).parent / "kernels" / f"{name}.toml"
    ours = run_job(path, "--budget=all")
    assert all(trial["status"] == "ok" for trial in ours.trials)
    our_rate = rate(ours.trials)
    compile_ms = statistics.fmean(trial["compile_ms"] for trial in ours.trials)
    cells = [KERNELS[name], len(ours.trials), f"{compile_ms:.0f}", f"{our_rate:.1f}", f"{ours.seconds:.0f} s"]
    if not with_peer:
        return cells
    instance, _ = instance_here(path)
    peer = run_peer(instance, list(build_space(instance)))
    assert len(peer.trials) == len(ours.trials)
    peer_rate = rate(peer.trials)
    ratios = [f"{our_rate / peer_rate:.1f}", f"{peer.seconds / ours.seconds:.1f}"]
    return [*cells, f"{peer_rate:.2f}", f"{peer.seconds:.0f} s", *ratios]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", default=list(KERNELS))
    parser.add_argument("--alone", action="store_true", help="leave Kernel Tuner out")
    arguments = parser.parse_args()
    header = ["Kernel", "Configs", "Build, ms", "Configs/s", "Job", "Peer's configs/s", "Peer's job", "Ratio", "Whole"]
    print_table(header, (row(name, not arguments.alone) for name in arguments.kernels))
