"""Large arguments travel as files, share memory between placements and are read in stretches. No check is lost."""

import gc
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest
from kernels import BODIES, EACH, GOOD, write_workload

from tunefleet.devices.host import array_files
from tunefleet.devices.user_code.data_maker import DataMaker
from tunefleet.search.messages import Effort, Lease, Task
from tunefleet.workloads.dataset import Draw
from tunefleet.workloads.readers.load import load_workload

N = 9_000_001
on_a_cpu = pytest.mark.parametrize("language", ["c", "opencl"], indirect=True)


def write_large(folder, bodies, language, **options):
    path = write_workload(folder, bodies, language, **options)
    path.write_text(path.read_text().replace("n = 1000", f"n = {N}"))
    return path


def audit(rig, value):
    return rig.study_state.evaluate(Lease("study", (), None, None), Task(0, {"V": value}, Effort.AUDIT))


@pytest.mark.slow
@on_a_cpu
@pytest.mark.parametrize("reference", ["2 * x", None])
def test_every_fault_shows_at_the_far_end_of_a_large_array(rig, language, tmp_path, reference):
    faults = {
        "ALL_BUT_ONE": ("for (int i = 0; i < n - 1; i++) y[i] = 2 * x[i];", "1 were never written"),
        "ONE_IS_OFF": (f"{GOOD} y[n - 2] += 0.01f;", f"first at [{N - 2}]"),
        "CHANGES_INPUT": (f"{GOOD} x[n - 1] = 7;", f"first at element {N - 1}"),
        "PAST_THE_END": (BODIES["PAST_THE_END"], "past its end"),
        "BEFORE_THE_START": (BODIES["BEFORE_THE_START"], "before its start"),
    }
    bodies = {"GOOD": GOOD} | {name: body for name, (body, _) in faults.items()}
    trial = rig.open(write_large(tmp_path, bodies, language, reference=reference), must_tell=True)
    for name, (_, sign) in faults.items():
        assert sign in trial(name).message
    assert audit(rig, "GOOD").ok and trial("GOOD").ok


@pytest.mark.slow
@on_a_cpu
def test_a_large_inout_array_is_restored_from_its_file(rig, language, tmp_path):
    bodies = {"GOOD": f"{EACH} y[i] += x[i];", "ALL_BUT_ONE": "for (int i = 0; i < n - 1; i++) y[i] += x[i];"}
    trial = rig.open(write_large(tmp_path, bodies, language, reference="x + y", access="inout"))
    good = trial("GOOD")
    assert good.ok and good.extra["warm_up_ms"] and audit(rig, "GOOD").ok
    assert f"first at [{N - 1}]" in trial("ALL_BUT_ONE").message


@pytest.mark.slow
@pytest.mark.parametrize("language", ["c"], indirect=True)
def test_placements_that_share_memory_catch_what_separate_ones_do(rig, tmp_path):
    bodies = {
        "GOOD": GOOD,
        "READS_PAST": f"{GOOD} (void)*(volatile float *)(y + n);",
        "READS_BEFORE": f"{GOOD} (void)*(volatile float *)(y - 1);",
        "ONLY_ONCE": f"static int calls; if (!calls++) {GOOD}",
        "KEEPS_ADDRESS": f"static float *kept; if (!kept) kept = y; {EACH} kept[i] = 2 * x[i];",
    }
    trial = rig.open(write_large(tmp_path, bodies, "c"))
    assert [trial(name).status for name in bodies] == ["ok", *["memory_error"] * 2, "wrong_result", "memory_error"]


@pytest.mark.slow
@on_a_cpu
@pytest.mark.parametrize("access", ["out", "inout"])
def test_a_child_holds_under_three_times_its_arguments(rig, language, tmp_path, access):
    def held_after_a_trial(path):
        rig.supervisor.stop()
        assert rig.open(path)("GOOD").ok and audit(rig, "GOOD").ok and rig.thorough("GOOD").ok
        children = [each for each in psutil.Process().children() if "tunefleet.devices.trial.main" in each.cmdline()]
        return max(children, key=psutil.Process.create_time).memory_info().rss

    held_after_a_trial(write_workload(tmp_path, ["GOOD"], language, access=access))  # The compiler takes memory too.
    fixed = held_after_a_trial(write_workload(tmp_path, ["GOOD"], language, access=access))
    assert held_after_a_trial(write_large(tmp_path, ["GOOD"], language, access=access)) - fixed < 3 * 8 * N


@pytest.mark.parametrize("reference", ["2 * x", None])
def test_the_files_of_large_data_go_with_it(tmp_path, reference):
    with closing(DataMaker(load_workload(write_large(tmp_path, ["GOOD"], "c", reference=reference)), 60)) as maker:
        dataset = maker.make(Draw({"n": N}, 0)).result()
        assert maker.make(Draw({"n": 5}, 0)).result().folder is None
        folder = dataset.folder
        assert dataset.inputs["x"].size == N and len(list(folder.iterdir())) == 1 + bool(reference)
        del dataset
        gc.collect()
        assert not folder.exists()
    assert not folder.parent.exists()


@pytest.mark.parametrize(
    ("in_memory", "is_chosen", "folder"),
    [(["/tmp"], False, "/var/tmp"), (["/tmp"], True, None), ([], False, None), (["/tmp", "/var"], False, None)],
)
def test_arrays_avoid_a_temporary_folder_that_lies_in_memory(monkeypatch, in_memory, is_chosen, folder):
    mounts = [SimpleNamespace(mountpoint=path, fstype="tmpfs") for path in in_memory]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: [SimpleNamespace(mountpoint="/", fstype="xfs"), *mounts])
    monkeypatch.setattr("tempfile.tempdir", "/tmp")
    monkeypatch.setenv("TMPDIR", "/tmp")
    if not is_chosen:
        monkeypatch.delenv("TMPDIR")
    assert array_files.folder_on_disk() == folder
