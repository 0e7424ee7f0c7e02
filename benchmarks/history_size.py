"""How the commands grow with a store, and whether other engines can read one beside a running job."""

import argparse
import json
import shutil
import subprocess
import sys
import time
from datetime import timedelta

from common import cold, print_table

from tunefleet.storage.store import Store

PAUSE_S = 0.08
"""A job shows new files only every few seconds, so the live reads are spread out to meet many of them."""
KERNEL = "void twice(int n, const float *x, float *y) { for (int i = 0; i < n; i++) y[i] = 2 * x[i] + 0 * V; }"
WORKLOAD = """
kernel = { source = "twice.c", function = "twice" }
problem.n = 8
space.parameters.V = "range(100000)"
arguments = [
    { name = "n", type = "int32", value = "n" },
    { name = "x", type = "float32", shape = ["n"] },
    { name = "y", type = "float32", shape = ["n"], access = "out" },
]"""


def command(*arguments):
    return [sys.executable, "-m", "tunefleet", *map(str, arguments)]


def seconds(*arguments):
    began = time.perf_counter()
    subprocess.run(command(*arguments), check=True, capture_output=True)
    return time.perf_counter() - began


def write_workload(folder):
    (folder / "twice.c").write_text(KERNEL)
    (folder / "twice.toml").write_text(WORKLOAD)
    return folder / "twice.toml"


def copy_job(source, target, count, others):
    """Copies of one real job, each on a size of its own or, with `others`, of one of 50 other workloads."""
    tables = {table: source.rows(table) for table in ("jobs", "trials", "winners")}
    (real,) = tables["jobs"]
    for number in range(count):
        moment = real["started_at"] - timedelta(minutes=20 * (number + 1))
        job = f"{moment:%Y%m%d-%H%M%S}-{number:06x}"
        new = {"job": job, "study": f"{job}-0", "started_at": moment, "fingerprint": f"{number:024x}"}
        new["problem"] = json.dumps({"n": 8 * number + 16})
        if others:
            new["workload"] = f"other{number % 50}"
        for table, rows in tables.items():
            stem = job if table == "jobs" else f"{job}-abcdef-00000"
            target.write_rows(table, stem, [{key: new.get(key, value) for key, value in row.items()} for row in rows])


def times(workload, store, round_name):
    """The first round may find the cache empty. Each later time is the least of three."""
    commands = {
        "best": lambda _: ["best", workload],
        "status": lambda _: ["status"],
        "submit": lambda seed: ["submit", workload, "--budget=3", f"--problem=n={round_name + 2 * seed}"],
    }
    first = {name: seconds(*make(0), "--store", store) for name, make in commands.items()}
    later = {name: min(seconds(*make(seed), "--store", store) for seed in (1, 2, 3)) for name, make in commands.items()}
    return [f"{later[name]:.2f} ({first[name]:.1f})" for name in commands]


def growth(sizes, others):
    with cold() as real:
        workload = write_workload(real.parent)
        seconds("submit", workload, "--budget=3", "--store", real)
        for size in sizes:
            store = shutil.copytree(real, real.parent / str(size))
            copy_job(Store(real), Store(store), size, others)
            label = f"{size:,} of {'other workloads' if others else 'other sizes'}"
            yield [label, *times(workload, store, 1001), f"{seconds('jobs', '--store', store):.1f}"]
        compacting_s = seconds("compact", "--store", store)
        label = f"the same, compacted in {compacting_s:.0f} s"
        yield [label, *times(workload, store, 2001), f"{seconds('jobs', '--store', store):.1f}"]


def live_reads(reads):
    import duckdb
    import pandas
    import polars

    with cold() as store:
        engines = {
            "Polars": lambda: len(polars.read_parquet(f"{store}/trials/**/*.parquet")),
            "DuckDB": lambda: len(duckdb.sql(f"from '{store}/trials/**/*.parquet'").to_arrow_table()),
            "pandas": lambda: len(pandas.read_parquet(f"{store}/trials")),
        }
        options = ["--budget=all", "--strategy=random", "--workers=1", "--no-ray", "--store", store]
        job = subprocess.Popen(
            command("submit", write_workload(store.parent), *options),
            stderr=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )
        try:
            while not Store(store).rows("trials", ["job"]):
                time.sleep(0.1)
            errors = dict.fromkeys(engines, 0)
            for _ in range(reads):
                time.sleep(PAUSE_S)
                for name, read in engines.items():
                    try:
                        rows = read()
                    except Exception:
                        errors[name] += 1
            assert job.poll() is None, "the job ended before the reads did"
        finally:
            job.terminate()
            job.wait()
    return [[name, reads, count, f"{rows:,}"] for name, count in errors.items()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["sizes", "workloads", "live"])
    parser.add_argument("--jobs", type=int, nargs="+", default=[200, 20_000])
    arguments = parser.parse_args()
    if arguments.part == "live":
        print_table(["Engine", "Reads", "Errors", "Rows at the end"], live_reads(1000))
    else:
        header = ["Jobs", "`best`", "`status`", "`submit`", "`jobs`"]
        print_table(header, growth(arguments.jobs, arguments.part == "workloads"))
