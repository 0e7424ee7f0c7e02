"""Measures how much of a job goes into the audit of its finalists."""

import argparse
import time
from unittest import mock

from common import cold, print_table

import tunefleet
from tunefleet.devices.worker.study_state import StudyState


def row(workload):
    audit = StudyState._audit
    audits = []

    def timed(*arguments, **options):
        started = time.perf_counter()
        result = audit(*arguments, **options)
        audits.append(time.perf_counter() - started)
        return result

    with cold() as store, mock.patch.object(StudyState, "_audit", timed):
        started = time.perf_counter()
        job = tunefleet.submit(workload, store=store, ray=False)  # Without Ray, the workers are threads of ours.
        whole = time.perf_counter() - started
    assert job.state == "finished" and audits, job.message
    return [f"`{workload}`", f"{whole:.1f} s", f"{sum(audits):.1f} s", f"{sum(audits) / whole:.0%}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["gemm"])
    print_table(["Workload", "Job", "Audit", "Share"], map(row, parser.parse_args().workloads))
