"""Inputs of any size. Each function writes files into the current folder, and returns the command that reads them."""

import gzip
import json
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tunefleet.core import limits

KERNEL = "void twice(int n, const float *x, float *y) { for (int i = 0; i < n; i++) y[i] = 2 * x[i]; }\n"
SPACE = ["space", "w.toml"]
CHECK = ["check", "w.toml"]


def workload(more="", parameters="V = [1, 2]", n=256, source=""):
    Path("k.c").write_text(source + KERNEL)
    Path("reference.py").write_text("try: import helper\nexcept ImportError: pass\ndef twice(x): return 2 * x\n")
    Path("w.toml").write_text(f"""
kernel = {{ source = "k.c", function = "twice" }}
problem.n = {n}
check.reference = "reference.py:twice"
arguments = [
    {{ name = "n", type = "int", value = "min(n, 2**30)" }},
    {{ name = "x", type = "float", shape = ["n"] }},
    {{ name = "y", type = "float", shape = ["n"], access = "out" }},
]
{more}
[space.parameters]
{parameters}
""")
    return SPACE


def padded(name, size, more=""):
    """Its bytes are a hole in the file, so they cost no disk."""
    workload(more)
    Path(name).touch()
    os.truncate(name, size)
    return SPACE


def constraint(text):
    return workload(f'space.constraints = "{text}"', 'V = "range(1000)"')


def values(count):
    return workload(parameters=f"V = {list(range(count))}")


def parameters(count, each="[1, 2, 4]"):
    return workload(parameters="\n".join(f"P{number} = {each}" for number in range(count)))


def constraints(count):
    listed = [f"A * {number} != B + 1000" for number in range(count)]
    return workload(f"space.constraints = {listed}", 'A = "range(64)"\nB = "range(64)"')


def derived(count):
    return workload("\n".join(f'derived.d{number} = "n + V * {number}"' for number in range(count)))


def configs(count):
    return workload(
        'space.constraints = "A * B * C != 7"', f'A = "range({count // 10_000})"\nB = "range(100)"\nC = "range(100)"'
    )


def blockings(size):
    return workload(f'space.blocking = {{ shape = {{ m = {size}, k = {size} }}, schemes = "l:[m,k],T:[m],i:[m,k]" }}')


def headers(count):
    for number in range(count):
        Path(f"h{number}.h").write_text(f"#define H{number} {number}\n")
    workload(source="".join(f'#include "h{number}.h"\n' for number in range(count)))
    return CHECK


def source_lines(count):
    workload(source="".join(f"static inline int f{n}(int a) {{ return a + {n}; }} /* V */\n" for n in range(count)))
    return CHECK


def buffer(size):
    workload(n=size // 4)
    return CHECK


def arrays(count, size):
    workload()
    more = "".join(f'{{ name = "a{n}", type = "char", shape = [{size}] }},\n' for n in range(count))
    Path("w.toml").write_text(Path("w.toml").read_text().replace("arguments = [", f"arguments = [{more}"))
    return CHECK


def problems(count):
    workload()
    return ["submit", "w.toml", "--no-ray", "--budget", "2", "--problem", f"n=1..{count}"]


def t1_values(count):
    parameter = {"Name": "V", "Values": f"range({count})"}
    Path("w.json").write_text(json.dumps({"ConfigurationSpace": {"TuningParameters": [parameter]}}))
    return ["space", "w.json"]


def results(count):
    entries = [
        {
            "configuration": {"A": number % 100, "B": number // 100},
            "invalidity": "correct",
            "times": {"runtimes": [1.5] * 7},
        }
        for number in range(count)
    ]
    Path("r.json.gz").write_bytes(gzip.compress(json.dumps({"results": entries}).encode(), 1))
    return ["import", "r.json.gz"]


def inflating(size):
    Path("r.json.gz").write_bytes(gzip.compress(b" " * (1 << 20)) * (size >> 20))
    return ["import", "r.json.gz"]


def recording(rows, columns=None):
    columns = columns or {"A": np.arange(rows) % 100, "B": np.arange(rows) // 100}
    times = pa.array(1 + np.arange(rows) % 977 / 100)
    pq.write_table(pa.table(columns | {"time_ms": times}), "s.parquet", compression="zstd")
    return ["replay", "s.parquet", "--seeds", "1", "--budget", "20"]


def recorded_texts(rows, size):
    texts = pa.chunked_array([pa.array(["x" * size])] * rows)
    pq.write_table(
        pa.table({"A": texts, "time_ms": np.ones(rows)}), "s.parquet", use_dictionary=False, compression="zstd"
    )
    return ["replay", "s.parquet"]


def recorded_columns(rows, count):
    return recording(rows, dict.fromkeys([f"P{number}" for number in range(count)], np.zeros(rows, np.int8)))


PAST_A_LIMIT = {
    "a workload file": (lambda: padded("w.toml", limits.WORKLOAD_FILE_BYTES + 1), "w.toml .* limit of 1 MiB"),
    "a source file": (lambda: padded("k.c", limits.SOURCE_FILE_BYTES + 1), "k.c .* limit of 64 MiB"),
    "a Python module": (lambda: padded("helper.py", limits.SOURCE_FILE_BYTES + 1), "helper.py .* limit of 64 MiB"),
    "a data file": (lambda: padded("x.bin", limits.BUNDLE_BYTES + 1, 'files = "x.bin"'), "limit of 1,024 MiB"),
    "a key's length": (lambda: workload("x" * 500_000 + " = 1"), "at most 200 characters"),
    "a key's depth": (lambda: workload("a." * 400_000 + "b = 1"), "at most 32 deep"),
    "a list's depth": (lambda: workload(f"a = {'[' * 40}{']' * 40}"), "a: .* at most 32 deep"),
    "parameters": (lambda: parameters(limits.ENTRIES + 1), "space.parameters: .* at most 1,000"),
    "constraints": (lambda: constraints(20 * limits.ENTRIES), "space.constraints: .* at most 1,000"),
    "listed values": (lambda: values(limits.VALUES_PER_PARAMETER + 1), "parameters.V: .* at most 100,000"),
    "generated values": (lambda: parameters(1, '"range(100_001)"'), "parameters.P0: .* at most 100,000"),
    "generated values in T1": (lambda: t1_values(10**9), "V: .* at most 500,000"),
    "all values": (lambda: parameters(500, '"range(100_000)"'), "together may have at most 500,000"),
    "an integer": (lambda: workload(parameters=f"V = [0x{'f' * 19_000}]"), "parameters.V: .* 4096 bits"),
    "an expression's integer": (lambda: constraint(f"V < {'9' * 5000}"), "4096 bits"),
    "an expression's length": (lambda: constraint("V + " * 10_000 + "1"), "20,000 characters"),
    "an expression's depth": (lambda: constraint("-" * 10_000 + "V"), "at most 100 deep"),
    "an expression's work": (lambda: constraint("[V for a in range(999) for b in range(999)]"), "2,000,000 steps"),
    "nested lists": (
        lambda: constraint("[[[V] * 9999] * 9999] * 9999 == [[[V] * 9999] * 9999] * 9999"),
        "2,000,000 steps",
    ),
    "repeated lists": (lambda: constraint(f"[[{'1,' * 5000}] for a in range(200_000)]"), "2,000,000 steps"),
    "a blocked dimension": (lambda: blockings(limits.BLOCKED_DIMENSION + 1), "at most 68,719,476,736 long"),
    "one argument": (lambda: buffer(limits.BUFFER_BYTES + 4), "limit of 16 GiB"),
    "all arguments": (lambda: arrays(900, limits.BUFFER_BYTES), "half of the memory that this job may use"),
    "problems": (lambda: problems(limits.STUDIES_PER_JOB + 1), "at most 10,000"),
    "edge sizes": (lambda: workload("check.sizes = [" + '{ n = "1..9999" },' * 900 + "]"), "at most 10,000 problems"),
    "inflated results": (lambda: inflating(16 * limits.RESULTS_FILE_BYTES), "limit of 256 MiB"),
    "a recording's rows": (lambda: recorded_columns(limits.ENUMERATED_ROWS + 1, 1), "at most 4,000,000 rows"),
    "a recording's cells": (lambda: recorded_columns(100_000, 501), "at most 50,000,000 cells"),
    "an inflated recording": (lambda: recorded_texts(257, 1 << 20), "bytes once inflated"),
}
"""For each, what writes it, and a pattern for the refusal."""
