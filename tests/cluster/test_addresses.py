import http.server
import json
import threading
from contextlib import nullcontext

import pytest
from clusters import free_port
from commands import searched, tune, tune_json, wait_for, write_workload

import tunefleet
from tunefleet.cluster.addresses import read_address
from tunefleet.cluster.detached.jobs_api import JobsApi
from tunefleet.storage.jobs import find_job, job_table
from tunefleet.storage.store import Store


@pytest.mark.parametrize(
    ("typed", "meant"),
    [(" Auto ", "auto"), ("local", None), ("head:6379", "head:6379"), ("HTTP://head:8265/", "http://head:8265")],
)
def test_addresses_as_typed(typed, meant):
    assert read_address(typed) == meant


@pytest.mark.parametrize("typed", ["head", "head:port", "ray://head:10001", "http://", "http://me:secret@head", "[::1"])
def test_a_malformed_address_is_refused_without_repeating_a_secret(typed):
    with pytest.raises(tunefleet.InputError, match="--address") as refusal:
        read_address(typed)
    assert "secret" not in str(refusal.value)


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["", "http://"])
def test_an_address_where_nothing_listens_leaves_no_job(tmp_path, scheme):
    address = f"{scheme}127.0.0.1:{free_port()}"
    assert address in tune("submit", write_workload(tmp_path), "--address", address, code=2).stderr
    assert tune_json("jobs") == []


@pytest.mark.parametrize(
    ("theirs", "is_supported"), [("2.9.0", False), ("2.59.0", True), ("2.99.1", True), ("3.0.0", False)]
)
def test_a_jobs_server_needs_a_supported_ray_and_not_this_machines(theirs, is_supported):
    class Server(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"ray_version": theirs}).encode())

    outcome = nullcontext() if is_supported else pytest.raises(tunefleet.InputError, match=f"has Ray {theirs}")
    with http.server.HTTPServer(("127.0.0.1", 0), Server) as server, outcome:
        threading.Thread(target=server.handle_request).start()
        JobsApi(f"http://127.0.0.1:{server.server_port}").check()


@pytest.mark.slow
def test_a_job_is_detached_on_this_machine_cancelled_and_resumed(tmp_path):
    workload = write_workload(tmp_path, 10**5)
    assert "no device matches" in tune("submit", workload, "--detach", "--no-ray", "--device=none", code=2).stderr
    job = tune("submit", workload, "--detach", "--no-ray", "--budget=all", "--time=10m", "--workers=1").stdout.strip()
    wait_for(searched)
    cancelled = tunefleet.cancel(job)
    assert (cancelled.state, cancelled.studies[0].trials) == ("cancelled", len(searched()))
    record = find_job(Store(), job)
    record.settings["time_s"] = record.extra.searched_s + 1  # So that the resumed search is short.
    Store().write("jobs", job, job_table(record))
    assert tunefleet.resume(job, detach=True).state == "running"
    log = tune("logs", "--follow").stdout
    assert log.count(" search V=") == len(searched()) == len({row["config"] for row in searched()})
    assert log.endswith("job: finished\n") and tune_json("status", "--watch")["studies"][0]["best"]["final"]
