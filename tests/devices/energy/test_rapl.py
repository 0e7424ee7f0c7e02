"""Energy on cores, from a folder of counters that the kernels themselves move, so that the truth is known."""

import os
from contextlib import closing
from pathlib import Path

import pytest
from commands import tune_here, tune_here_json
from counters import RANGE_UJ, make_counters
from native_calls import N, write
from rigs import Rig

import tunefleet
from tunefleet.devices.backend import NoEnergyError
from tunefleet.devices.device import Device
from tunefleet.devices.energy.rapl import RaplCounter
from tunefleet.devices.host.cpu import cores_by_socket
from tunefleet.devices.host.locks import Claim
from tunefleet.devices.worker.holding import take_device
from tunefleet.devices.worker.messages import WorkerSpec
from tunefleet.devices.worker.probe import probe
from tunefleet.search.messages import Effort, Lease, Task
from tunefleet.workloads.facts import DeviceFacts
from tunefleet.workloads.readers.load import load_workload

# Each use takes a millisecond or more, so the counter wraps in many windows, but never twice in one.
C = f"""
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
static void use(long microjoules) {{
    FILE *file = fopen(getenv("COUNT_FILE"), "r+");
    long count;
    if (fscanf(file, "%ld", &count) != 1) abort();
    rewind(file);
    fprintf(file, "%20ld", (count + microjoules) % {RANGE_UJ});
    fclose(file);
    usleep(1000);
}}
void pack(int n, float *y) {{ use(3000); }}
void run(int n, float *y) {{
    if (y[0] > 2) abort();
    use(3000 / U);
    while (n--) y[n] += 2;
}}
"""
PYTHON = f"""
import os, time
def run(n, y):
    assert y[0] <= 2
    with open(os.environ["COUNT_FILE"], "r+") as file:
        count = int(file.read())
        file.seek(0)
        file.write(f"{{(count + 1500) % {RANGE_UJ}:20}}")
    time.sleep(0.001)
    y += 2
"""
Y = '{ name = "y", type = "float32", shape = [4], access = "inout", fill = { low = 1, high = 2 } }'
ENERGY = '[objective]\nminimise = "energy_j"\n'
NOBODY = 65534
PACKED = '[[launch]]\nfunction = "pack"\ntimed = false\n[[launch]]\n'


def write_c(rest=ENERGY):
    return write("k.c", C, arguments=(N, Y), rest=PACKED + rest)


def test_a_socket_is_counted_once_and_through_its_wraps(monkeypatch):
    count = make_counters(monkeypatch)
    counter = RaplCounter(Path("powercap"), [0])
    for used_uj in range(400_000, 3 * RANGE_UJ, 400_000):
        count.write_text(str((used_uj - 1) % RANGE_UJ))
        assert counter.joules() == used_uj / 1e6


def test_the_dies_of_a_socket_add_up_in_the_nested_layout_too(monkeypatch):
    count = make_counters(monkeypatch)
    for die in (0, 1):
        Path(f"powercap/intel-rapl:{die}/name").write_text(f"package-0-die-{die}")
    Path("virtual").mkdir()
    Path("powercap").rename("virtual/intel-rapl")
    counter = RaplCounter(Path("virtual"), [0])
    count.write_text("499999")
    assert counter.joules() == 1
    with pytest.raises(NoEnergyError, match="no RAPL counter for socket 1"):
        RaplCounter(Path("virtual"), [1])


def test_a_counter_that_may_not_be_read_is_named_with_the_mend(monkeypatch):
    make_counters(monkeypatch).chmod(0)
    Path().chmod(0o755)
    user = os.geteuid()
    os.seteuid(user or NOBODY)  # Root may read any file.
    try:
        with pytest.raises(NoEnergyError, match=r"may not read .*sudo chmod a\+r powercap/intel-rapl:\*/energy_uj"):
            RaplCounter(Path("powercap"), [0])
    finally:
        os.seteuid(user)


@pytest.mark.parametrize(
    ("rest", "is_metered"),
    [
        ('[metrics]\nedp = "energy_j * time_ms"', False),
        ('[metrics]\nedp = "energy_j * time_ms"\n[objective]\nminimise = "edp"', True),
        ('[objective]\nrequire = "power_w < 100"', True),
    ],
)
def test_a_meter_is_used_only_if_the_objective_needs_one(rest, is_metered):
    assert bool(load_workload(write_c(rest)).metered) == is_metered


def test_a_metered_worker_has_a_socket_to_itself():
    def take(claim, is_metered):
        return take_device(WorkerSpec("w", "job", "local", (cpu,), is_metered=is_metered), claim)

    cpu = Device("c", "host", "gcc", DeviceFacts())
    first, second = Claim("first"), Claim("second")
    for _ in cores_by_socket():
        assert len(take(first, is_metered=True).cpus) == 1
    assert not take(second, is_metered=True) and not take(second, is_metered=False)
    first.release()
    for names in cores_by_socket().values():
        first.take(names[-1:], 1)
    assert not take(second, is_metered=True)
    first.release()


def test_with_no_meter_a_job_is_refused_before_it_has_a_row(monkeypatch):
    monkeypatch.setenv("TUNE_POWERCAP_DIR", "nowhere")
    refused = tune_here("submit", write_c(), "--no-ray", code=1).stderr
    assert "nowhere has no RAPL counter" in refused and "TUNE_POWERCAP_DIR" in refused
    assert [path.name for path in Path("tune-results/jobs").glob("*.parquet")] == ["schema.parquet"]


@pytest.mark.slow
def test_a_job_bills_no_untimed_launch(monkeypatch):
    make_counters(monkeypatch)
    (study,) = tunefleet.submit(write_c(), ray=False, workers=2).studies
    assert study.best.config == {"U": 3}
    assert study.best.metrics["energy_j"] == pytest.approx(0.001, rel=0.02)


@pytest.mark.slow
def test_a_python_function_is_metered_on_restored_arrays_and_a_control_is_not(monkeypatch, tmp_path):
    make_counters(monkeypatch)
    with closing(Rig(probe(["python"]).devices[0], tmp_path)) as rig:
        rig.open(write("k.py", PYTHON, arguments=(N, Y), rest=ENERGY))
        trial, control = (
            rig.study_state.evaluate(Lease("study", (), None, None), Task(0, {"U": 2}, effort)).extra["metrics"]
            for effort in (Effort.RACE, Effort.CONTROL)
        )
    assert trial["energy_j"] == pytest.approx(0.0015, rel=0.02)
    assert "energy_j" not in control


@pytest.mark.slow
def test_a_command_is_billed_for_its_whole_run(monkeypatch):
    make_counters(monkeypatch)
    Path("use.sh").write_text(
        f'read count <"$COUNT_FILE"; printf %20d $(((count + 2000) % {RANGE_UJ})) 1<>"$COUNT_FILE"; sleep 0.001; echo 5'
    )
    command = 'run = ["sh", "use.sh"]\nmetrics.time_ms = "(5)"\nexpect = "5"\n'
    Path("use.toml").write_text(f"space.parameters.U = [1]\n[command]\n{command}{ENERGY}")
    assert tune_here_json("check", "use.toml")["metrics"]["energy_j"] == pytest.approx(0.002, rel=0.02)
