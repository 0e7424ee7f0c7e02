"""Exporting loses no file and no entry that stands, and ships nothing that does not."""

import json
import runpy
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from commands import tune_here
from stores import by_size, pretend, pretend_machine, write_tiled

import tunefleet
from tunefleet.core.results import Result, Status

FILE = "tiled.winners.json"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def export(subject="tiled.toml", output=FILE, machine="alpha", **options):
    with pretend_machine(machine):
        return tunefleet.export(subject, output, **options)


def edit(file, old, new):
    Path(file).write_text(Path(file).read_text().replace(old, new))


def looked_up(workload=None, n=1024, **options):
    return tunefleet.best(workload, {"n": n}, store=FILE, device="alpha", **options)


def test_no_file_of_another_kind_is_replaced(tmp_path):
    pretend(write_tiled(tmp_path), by_size)
    for name, text in {"app.py": "print(1)", "api.h": "int f();", "package.json": '{"name": "x"}'}.items():
        Path(name).write_text(text)
        with pytest.raises(tunefleet.InputError, match="another kind of file"):
            export(output=name)
        assert Path(name).read_text() == text
    winners = export(output="tuned.json", format="winners")
    assert export(output="tuned.json") == winners
    with pytest.raises(tunefleet.InputError, match="another kind of file"):
        export(output="tuned.json", format="csv")
    for name in ("choose.py", "tiled.h", "trials.json"):
        assert export(output=name) == export(output=name)


def test_the_same_winner_changes_nothing_where_other_sizes_cannot_be_checked(tmp_path):
    pretend(write_tiled(tmp_path), by_size)
    shutil.copytree("tune-results", "copy")
    before = export()
    assert export(store="copy", machine="beta") == before
    assert export(store="empty") == before


def test_an_entry_from_elsewhere_keeps_to_new_constraints_faults_and_checks(tmp_path):
    pretend(write_tiled(tmp_path), by_size)
    export()
    edit("tiled.toml", '"4 * TILE <= n"', '["4 * TILE <= n", "n % TILE == 0"]')
    export(store="empty")
    assert looked_up(n=2048).config["TILE"] == 64
    with pytest.raises(tunefleet.TuneError, match="known to be right"):
        looked_up(n=2000)

    def wrong_if_large(device, problem, config):
        return Result(Status.WRONG_RESULT) if config["TILE"] == 64 else by_size(device, problem, config)

    pretend("tiled.toml", wrong_if_large, {"n": 256}, store="other")
    export(store="other")
    assert looked_up().config["TILE"] == 64 and looked_up(n=2048).config["TILE"] == 16

    edit("tiled.toml", "work.bytes", "check.sizes = [{ n = 320 }]\nwork.bytes")
    assert not looked_up("tiled.toml", verify=False).exact


def test_an_entry_whose_data_is_absent_stays_until_the_kernel_changes(tmp_path):
    write_tiled(tmp_path)
    edit("tiled.toml", '{ name = "y"', '{ name = "x", type = "float", fill = "{n}.npy" }, { name = "y"')
    for n in (64, 1024):
        np.save(f"{n}.npy", np.ones(n, np.float32))
    pretend("tiled.toml", by_size, {"n": [64, 1024]})
    before = export()
    Path("64.npy").unlink()
    assert export() == export(store="empty") == before
    edit("tiled.cl", "first", "start")
    assert json.loads(export())["entries"] == []


def test_an_old_jobs_copy_and_an_old_file_replace_no_newer_winners(tmp_path):
    old = pretend(write_tiled(tmp_path), by_size)
    export(output="old.winners.json")
    Path("tiled.toml").rename("moved.toml")
    edit("tiled.cl", "first", "start")
    pretend("moved.toml", by_size, store="new")
    before = export("moved.toml", store="new")
    with pytest.raises(tunefleet.InputError, match="Name the workload as it is now"):
        export(old.job)
    with pytest.raises(tunefleet.InputError, match="different versions"):
        tunefleet.merge("old.winners.json", store=FILE)
    assert Path(FILE).read_bytes() == before
    assert (
        "no file tiled.toml"
        in tune_here("best", "tiled.toml", "--store", FILE, "--device", "alpha", "--exact", code=2).stderr
    )


def test_a_module_is_made_from_a_file_of_several_devices(tmp_path):
    for device in ("alpha", "beta"):
        pretend(write_tiled(tmp_path), by_size, devices=(device,), store=device)
        export(store=device, machine=device)
    tune_here("export", "--store", FILE, "-o", "choose.py")
    choose = runpy.run_path("choose.py")["choose"]
    assert [choose(device).config["TILE"] for device in ("alpha", "beta")] == [64, 4] and not choose("gamma")
    edit("tiled.cl", "first", "start")
    with pytest.raises(tunefleet.InputError, match="last edit"):
        export(output="tiled.h", store=FILE)


@pytest.mark.slow
def test_a_header_has_a_value_of_64_bits_and_a_name_that_is_a_keyword(tmp_path):
    write_tiled(tmp_path)
    edit("tiled.toml", "TILE = [1, 4, 16, 64],", 'TILE = [4], operator = "[2**64 - 1]",')
    pretend("tiled.toml", by_size)
    export(output="tiled.h")
    main = '#include "tiled.h"\nint main() { tiled_choice c; tiled_choose(0, 1024, &c); puts(c.config.operator_); }'
    subprocess.run(["c++", "-xc++", "-", "-I.", "-o", "main"], input=main.encode(), check=True)
    assert int(subprocess.check_output("./main")) == 2**64 - 1


@pytest.mark.slow
def test_values_that_no_lookup_could_read_are_not_exported(tmp_path):
    write_tiled(tmp_path)
    edit("tiled.toml", 'global = ["groups"],', 'global = ["groups"], repeat = 3000, values.n = "1000000 + i ** 1",')
    edit("tiled.toml", "[1, 4, 16, 64]", "[4]")
    pretend("tiled.toml", by_size)
    with pytest.raises(tunefleet.InputError, match=r"values\.n: .* at most 20,000 characters"):
        export()
    assert not Path(FILE).exists()


def test_a_users_workload_is_not_taken_for_the_built_in_one_of_its_name(tmp_path):
    pretend(write_tiled(tmp_path, "saxpy"), by_size)
    export()
    assert looked_up("saxpy").launches[0]["function"] == "tiled"


def test_unchecked_results_say_so_and_are_not_shipped(tmp_path):
    pretend(write_tiled(tmp_path), by_size)
    job = pretend("tiled.toml", by_size, check=False).job
    assert [entry.verified for entry in tunefleet.history("tiled")] == ["reference", "none"]
    assert tune_here("history", "tiled").stdout.count("(verified: none)") == 1
    t4 = json.loads(export(job, "a.t4.json"))
    assert t4["metadata"]["verified"] == "none" and not any(each["correctness"] for each in t4["results"])
    export(job, "a.space.parquet")
    assert set(pq.read_table("a.space.parquet")["verified"].to_pylist()) == {"none"}
    Path("tiled.toml").unlink()
    with pytest.raises(tunefleet.InputError, match="--no-check"):
        export(job)


@pytest.mark.parametrize(
    ("old", "new", "key"),
    [
        ("work.bytes", "check.rtol = 0\nwork.bytes", "check.rtol"),
        ('"out"', '"out", atol = 1', "y.atol"),
        ('"out"', '"out", compare = "unordered"', "y.compare"),
    ],
)
def test_what_verify_would_ignore_is_refused(tmp_path, old, new, key):
    write_tiled(tmp_path)
    edit("tiled.toml", "check.reference", "check.verify")
    edit("tiled.toml", old, new)
    with pytest.raises(tunefleet.InputError, match=f"{key}: `verify` takes the place"):
        tunefleet.load_workload("tiled.toml")
