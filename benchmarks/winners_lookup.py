"""Times a cold Python that imports tunefleet and makes one lookup in a winners file, beside one that does nothing."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import cold, print_table

import tunefleet

TARGET_MS = 100
WORKLOAD = Path(__file__).parent / "kernels/scale.toml"


def export(folder, entries):
    """Return a file with one real winner, and copies of it for other sizes."""
    file = Path(folder, "scale.winners.json")
    tunefleet.submit(WORKLOAD, budget=2, ray=False, store=f"{folder}/store")
    document = json.loads(tunefleet.export(WORKLOAD, format="winners", store=f"{folder}/store"))
    first = document["entries"][0]
    document["entries"] += [first | {"problem": first["problem"] | {"n": 64 * n}} for n in range(1, entries)]
    file.write_text(json.dumps(document, indent=1))
    return file, first["device_class"]


def milliseconds(program):
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", program], check=True)
    return 1e3 * (time.perf_counter() - began)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=21)
    options = parser.parse_args()
    with cold(), tempfile.TemporaryDirectory() as folder:
        file, device = export(folder, options.entries)
        lookup = f"import tunefleet; tunefleet.best(store={str(file)!r}, problem={{'n': 1000}}, %s).options"
        programs = {
            "Python alone": "pass",
            "a device by its name": lookup % f"device={device!r}",
            "this machine's device": lookup % "",
            "with the workload's files": lookup % f"workload={str(WORKLOAD)!r}",
        }
        rounds = [[milliseconds(program) for program in programs.values()] for _ in range(options.rounds)]
    extra_ms = [statistics.median(times[number] - times[0] for times in rounds) for number in range(len(programs))]
    rows = [[name, f"{more:.0f}"] for name, more in zip(programs, extra_ms, strict=True)]
    print_table(["Lookup", "ms more than Python's start"], rows[1:])
    sys.exit(max(extra_ms[1:3]) >= TARGET_MS)


if __name__ == "__main__":
    main()
