"""Runs the gate while another process disturbs the cores: on code that is the same, and on code that is 10% slower."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from common import cold, print_table
from honesty import disturbed

import tunefleet

KERNELS = {
    "c": "void smooth(int n, const float *x, float *y) { for (int row = 0; row < ROWS; row++) { BODY } }",
    "cl": "__kernel void smooth(int n, __global const float *x, __global float *y) {int row = get_global_id(0); BODY }",
}
BODY = "for (int i = row * n; i < row * n + n; i++) y[i] = x[i] + 2 * x[i + 1] + x[i + 2];"


def write(folder, suffix, n, rows=200):
    """The work, and the memory that it streams through, grow with the rows' length."""
    folder.mkdir()
    (folder / f"smooth.{suffix}").write_text(KERNELS[suffix].replace("BODY", BODY))
    (folder / "smooth.toml").write_text(f"""
        kernel = {{ source = "smooth.{suffix}", function = "smooth", defines.ROWS = {rows} }}
        space.parameters.V = [1]
        {f"launch = {{ global = [{rows}], local = [1] }}" if suffix == "cl" else ""}
        arguments = [
            {{ name = "n", type = "int", value = {n} }},
            {{ name = "x", type = "float", shape = [{n * rows + 2}] }},
            {{ name = "y", type = "float", shape = [{n * rows}], access = "out" }},
        ]""")
    return folder / "smooth.toml"


def measure(folder, suffix, runs):
    old = write(folder / f"old-{suffix}", suffix, 1920)
    changes = {
        "the same": write(folder / f"same-{suffix}", suffix, 1920),
        "10% more work": write(folder / f"more-{suffix}", suffix, 2112),
    }
    winners = folder / f"{suffix}.winners.json"
    tunefleet.submit(old, ray=False, store=folder / suffix)
    tunefleet.export(old, winners, store=folder / suffix)
    for name, new in changes.items():
        began = time.monotonic()
        with disturbed():
            outcomes = [tunefleet.gate(new, winners, old).configs[0] for _ in range(runs)]
        failed = sum(each.verdict in ("slower", "wrong") for each in outcomes)
        ratios = [each.ratio - 1 for each in outcomes]
        seconds = (time.monotonic() - began) / runs
        yield [suffix, name, failed, f"{min(ratios):+.1%} to {max(ratios):+.1%}", f"{seconds:.1f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--kernels", nargs="+", choices=KERNELS, default=list(KERNELS))
    options = parser.parse_args()
    with cold(), tempfile.TemporaryDirectory() as folder:
        rows = [row for suffix in options.kernels for row in measure(Path(folder), suffix, options.runs)]
    print_table(["Kernel", "New code", f"Failed of {options.runs}", "Measured change", "Seconds a run"], rows)
    has_false_alarm = any(row[2] for row in rows[::2])
    sys.exit(has_false_alarm or any(row[2] < 0.95 * options.runs for row in rows[1::2]))


if __name__ == "__main__":
    main()
