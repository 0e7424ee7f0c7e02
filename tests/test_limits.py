"""Input past a limit is refused by name. benchmarks/limits.py measures how soon, and the growth below the limits."""

import bz2
import gzip
import lzma
import re
import subprocess
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sized
from commands import TUNE

import tunefleet
from tunefleet.cli.app import app
from tunefleet.core import limits
from tunefleet.search.expressions.parse import Expression
from tunefleet.storage.recorded import read_recording


@pytest.mark.parametrize(("write", "refusal"), sized.PAST_A_LIMIT.values(), ids=sized.PAST_A_LIMIT)
def test_past_a_limit(write, refusal):
    with pytest.raises(tunefleet.InputError, match=refusal) as caught:
        app(write(), standalone_mode=False)
    assert len(str(caught.value)) < 500 and not Path("tune-results").exists()


@pytest.mark.parametrize(
    ("write", "size"),
    [
        (lambda: sized.parameters(limits.ENTRIES), 3**limits.ENTRIES),
        (lambda: sized.values(limits.VALUES_PER_PARAMETER), limits.VALUES_PER_PARAMETER),
    ],
    ids=["parameters", "values"],
)
def test_at_a_limit(write, size, capsys):
    app(write(), standalone_mode=False)
    assert f"{size:,} configs" in capsys.readouterr().out


def test_the_docs_state_every_limit():
    page = (Path(__file__).parents[1] / "docs/workloads.md").read_text().partition("## Limits")[2]
    for name, value in vars(limits).items():
        if name.isupper():
            forms = [f"{value:,}", f"{value >> 20} MiB", f"{value >> 30} GiB"]
            assert any(re.search(rf"(?<![\d,]){form}(?!,?\d)", page) for form in forms), name


def test_a_string_that_a_recording_holds_once_is_held_once():
    text = pa.DictionaryArray.from_arrays(np.zeros(50, np.int32), ["x" * 1000])
    table = pa.table({"A": text, "B": range(50), "time_ms": np.ones(50)})
    pq.write_table(table, "s.parquet", store_schema=False)
    keys = list(read_recording("s.parquet").times_ms)
    assert len(keys) == 50 and len({id(text) for text, _ in keys}) == 1


@pytest.mark.parametrize(
    ("read", "pack", "cause"),
    [
        (tunefleet.load_workload, gzip.compress, "gzip"),
        (tunefleet.import_results, lzma.compress, "xz"),
        (tunefleet.import_results, bz2.compress, "bzip2"),
    ],
)
def test_a_packed_file_is_named_as_such(read, pack, cause):
    Path("file").write_bytes(pack(b"{}"))
    with pytest.raises(tunefleet.InputError, match=f"{cause}. Unpack it"):
        read("file")


def test_results_can_come_through_a_pipe():
    sized.results(3)
    printed = subprocess.check_output([*TUNE, "import", "/dev/stdin"], input=Path("r.json.gz").read_bytes())
    assert b"3 added" in printed


def test_the_divisors_of_a_large_size_are_within_the_limits():
    assert len(Expression("[i for i in range(1, n + 1) if n % i == 0]").evaluate({"n": 196_608})) == 34
