"""What a program prints gives its metrics, or a ValueError that says why not."""

import json
import math

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from mangling import mangled_json, mangled_text

from tunefleet.backends.command.readings import read_metrics
from tunefleet.workloads.commands import GOOGLE_BENCHMARK, Command

PRINTING = Command(("bench",), metrics={"time_ms": r"took (\S+) ms"})
REPORTING = Command(("bench",), format=GOOGLE_BENCHMARK)
TIMES = st.floats(1e-6, 1e9)


def report(*times, unit="ms"):
    runs = [
        {"name": f"BM/{number}", "real_time": time, "cpu_time": time, "time_unit": unit, "FLOP/s": 2}
        for number, time in enumerate(times)
    ]
    return json.dumps({"context": {}, "benchmarks": runs})


@settings(max_examples=50)
@given(TIMES, TIMES, st.sampled_from(["{!r}", "{:.17e}", "{:+.17g}"]))
def test_the_last_printed_number_is_read_as_it_was(earlier, last, form):
    stdout = f"took {earlier} ms\ntook {form.format(last)} ms\ndone\n"
    assert read_metrics(PRINTING, stdout) == {"time_ms": last}


@settings(max_examples=50)
@given(st.lists(TIMES, min_size=1, max_size=3), st.sampled_from([("ns", 1e-6), ("us", 1e-3), ("ms", 1), ("s", 1e3)]))
def test_the_times_of_a_report_add_up_in_any_unit(times, unit):
    name, unit_ms = unit
    total = sum(times) * unit_ms
    metrics = read_metrics(REPORTING, f"starting {{\n{report(*times, unit=name)}\ndone")
    assert metrics == pytest.approx({"time_ms": total, "cpu_time_ms": total, "FLOP_s": 2})


def require_numbers_or_a_cause(command, stdout):
    try:
        metrics = read_metrics(command, stdout)
    except ValueError as error:
        assert 0 < len(str(error)) < 500
    else:
        assert all(map(math.isfinite, metrics.values())) and metrics["time_ms"] >= 0


@settings(max_examples=100)
@given(mangled_text("took 1.5 ms\n"))
def test_damaged_text(stdout):
    require_numbers_or_a_cause(PRINTING, stdout)


@example(report(math.nan))
@example(report(-1))
@example(report(10**400))
@example('{"context":' + "[" * 100_000)
@settings(max_examples=60)
@given(mangled_json(report(1.5, 2.5)))
def test_a_damaged_report(stdout):
    require_numbers_or_a_cause(REPORTING, stdout)


def test_the_reports_of_several_programs_add_up():
    assert read_metrics(REPORTING, f"{report(1, 2)}\n{report(4)}")["time_ms"] == 7
