import json
import random
import runpy
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from commands import tune_here, tune_here_json
from folders import ROOT
from stores import by_size, pretend, pretend_machine, write_tiled

import tunefleet
from tunefleet.core.results import Result, Status

FILE = "tiled.winners.json"
FIXTURE = Path(__file__).with_name("version-1.winners.json")
SCHEMA = json.loads((ROOT / "docs/winners.schema.json").read_text())


def tune_and_export(workload, sizes=(64, 1024), device="alpha", store="tune-results", outcome=by_size):
    pretend(workload, outcome, {"n": list(sizes)}, devices=(device,), store=store)
    with pretend_machine(device):
        tunefleet.export(workload, FILE, store=store)


def entries():
    listed = json.loads(Path(FILE).read_text())["entries"]
    return [(each["device_class"].split(" | ")[0], each["problem"]["n"], each["config"]["TILE"]) for each in listed]


@pytest.mark.slow
def test_files_of_devices_merge_change_only_with_a_winner_and_lose_what_no_longer_stands(tmp_path):
    workload = write_tiled(tmp_path)
    tune_and_export(workload, [1024], "beta", "beta-store")
    tune_and_export(workload)
    assert entries() == [("alpha", 64, 4), ("alpha", 1024, 64), ("beta", 1024, 4)]
    before = Path(FILE).read_bytes()
    jsonschema.validate(json.loads(before), SCHEMA)

    tune_and_export(workload, store="again", outcome=lambda *arguments: 3 * by_size(*arguments))
    assert Path(FILE).read_bytes() == before

    with pretend_machine("alpha", lambda *_: Result(Status.WRONG_RESULT)), pytest.raises(tunefleet.TuneError):
        tunefleet.best(workload, {"n": 64}, verify=True)
    with pretend_machine("alpha"), pytest.warns(UserWarning):
        tunefleet.export(workload, FILE)
    assert entries() == [("alpha", 1024, 64), ("beta", 1024, 4)]

    Path("tiled.cl").write_text(Path("tiled.cl").read_text() + "// edited")
    with pytest.warns(UserWarning, match="no longer stand"):
        tune_and_export(workload, [256], store="edited")
    assert entries() == [("alpha", 256, 16)]


@pytest.mark.slow
def test_merge_brings_files_together_and_refuses_another_workloads(tmp_path):
    for device in ("alpha", "beta"):
        tune_and_export(write_tiled(tmp_path), [1024], device, device)
        Path(FILE).rename(f"{device}.winners.json")
    for added in (2, 0):
        assert tune_here_json("merge", "alpha.winners.json", "beta.winners.json", "--store", FILE)["winners"] == added
    assert entries() == [("alpha", 1024, 64), ("beta", 1024, 4)]
    with pytest.raises(tunefleet.InputError, match="has the winners of tiled, not of other"):
        tune_and_export(write_tiled(tmp_path, "other"), store="other")


def test_a_lookup_takes_this_machines_device_and_never_anothers_as_its_own(tmp_path):
    tune_and_export(write_tiled(tmp_path))
    with pretend_machine("alpha"):
        choice = tunefleet.best(store=FILE)
        assert (choice.exact, choice.config) == (True, {"TILE": 64, "STYLE": "plain"})
        assert (
            tune_here("best", "tiled", "--store", FILE, "--options", "--exact").stdout
            == "-DTILE=64 -DSTYLE=plain -DHALF=512\n"
        )
        assert not tune_here("best", "--store", FILE, "--problem", "n=2000", "--exact", code=1).stdout
        assert "known to be right" in tune_here("best", "--store", FILE, "--problem", "n=3", code=1).stderr
    with pretend_machine("beta"):
        for device in (None, "cpu"):
            with pytest.raises(tunefleet.InputError, match="this machine's"):
                tunefleet.best(store=FILE, device=device)
        assert tunefleet.best(store=FILE, device="alpha").exact


def test_given_the_workload_an_entry_is_exact_only_for_its_files(tmp_path):
    workload = write_tiled(tmp_path)
    tune_and_export(workload)
    assert tunefleet.best(workload, store=FILE, device="alpha").exact
    Path("tiled.cl").write_text(Path("tiled.cl").read_text() + "// edited")
    with pretend_machine("beta"), pytest.raises(tunefleet.TuneError, match="must be checked first"):
        tunefleet.best(workload, store=FILE, device="alpha")
    guess = tunefleet.best(workload, store=FILE, device="alpha", verify=False)
    assert guess.stale and not guess.exact


def test_exact_refuses_a_stand_in_from_a_store_and_runs_nothing(tmp_path):
    workload = write_tiled(tmp_path)
    pretend(workload, by_size)
    with pretend_machine("alpha") as checks:
        assert tunefleet.best(workload, exact=True).exact
        assert "no exact winner" in tune_here("best", workload, "--problem", "n=512", "--exact", code=1).stderr
    assert checks == []


def test_version_1_is_read_without_the_slow_libraries():
    jsonschema.validate(json.loads(FIXTURE.read_text()), SCHEMA)
    program = f"""
import json, sys, tunefleet
choice = tunefleet.best(store={str(FIXTURE)!r}, problem={{"n": 2001}}, device="alpha")
print(json.dumps([choice.options, choice.launches, sorted(sys.modules)]))"""
    options, launches, modules = json.loads(subprocess.check_output([sys.executable, "-c", program]))
    assert options == ["-DTILE=64", "-DSTYLE=plain", "-DHALF=1000"]
    assert launches == [{"function": "tiled", "global": [32], "local": [8]}]
    assert not {"numpy", "pydantic", "ray", "pyarrow", "duckdb", "scipy", "pyopencl"} & set(modules)


def test_of_one_devices_classes_a_lookup_takes_the_one_that_has_the_problem():
    document = json.loads(FIXTURE.read_text())
    small, large = document["entries"]
    small["device_class"] = large["device_class"].replace("1 core", "4 cores")
    document["devices"][small["device_class"]] = document["devices"][large["device_class"]]
    Path(FILE).write_text(json.dumps(document))
    for n, entry, exact in [(64, small, True), (100, small, False), (1024, large, True), (300, large, False)]:
        choice = tunefleet.best(store=FILE, device="alpha", problem={"n": n})
        assert (choice.device_class, choice.exact) == (entry["device_class"], exact)


def test_the_source_is_the_one_beside_the_file_wherever_the_command_is_run():
    Path("kernels").mkdir()
    Path("kernels", FILE).write_bytes(FIXTURE.read_bytes())
    Path("tiled.cl").write_text("another")
    lookup = ["best", "--store", f"kernels/{FILE}", "--device", "alpha", "--source"]
    assert "Name the workload's file" in tune_here(*lookup, code=2).stderr
    Path("kernels/tiled.cl").write_text("its own")
    assert tune_here(*lookup).stdout == "its own\n"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version": 1', '"version": 2', "version 2 of its format"),
        ('"entries": [', '"entries": [\n<<<<<<< HEAD', "has a merge conflict"),
        ('"version": 1', '"version": 1,', "is damaged: .* line"),
        ('"version": 1', '"version": "1"', 'is damaged: its version is "1"'),
        ('"TILE": 64', '"TILE": 16', "a config has TILE=16, but its macro is 64"),
        ('"TILE": 64', '"TILE": 16, "TILE": 64', "'TILE' is given twice"),
        ('"n": 64', '"n": 1024', "two winners for n=1024 on alpha"),
        ('"cache"', '"flags": "-O3", "cache"', "'flags' cannot have the value \"-O3\""),
        ('"cache"', '"flags": [3], "cache"', "'flags' cannot have the value 3"),
        ('"order": [\n  "n",\n  "TILE",', '"order": ["n",', "'TILE' is in only one of 'order' and an entry"),
        ('"open": [', '"open": ["m",', "'m' is open, but is not in the problem"),
        ('"warm"', '"Warm"', "'cache' is warm or cold"),
        ('"cache"', '"won": "false", "cache"', "'won' cannot have"),
        ('"cache"', '"note": "mine", "cache"', "unknown key 'note'"),
        ('"launches"', '"lunches"', "'launches' is missing"),
        ('"format"', '"form"', "is not a winners file"),
        ("n // 2", "__import__('os')", "unknown function"),
    ],
)
def test_a_bad_file_is_refused_by_name_and_never_exported_over(tmp_path, old, new, cause):
    text = FIXTURE.read_text().replace(old, new)
    Path(FILE).write_text(text)
    with pytest.raises(tunefleet.InputError, match=cause):
        tunefleet.best(store=FILE, device="alpha")
    if "import" not in new:
        with pytest.raises(tunefleet.InputError, match=cause):
            tune_and_export(write_tiled(tmp_path))
        assert Path(FILE).read_text() == text


_RICH = """
kernel = { source = "k.cl", function = "k", defines = { ROWS = "m // A", NOTE = "'a b'" }, flags = "-DMODE={mode}" }
problem = { m = 64, n = 96, alpha = 0.5, mode = "same" }
problem_constraints = ["m > 0 and n > 0"]
derived = { tiles = "ceil_div(n, A)", block = "4 if n > 50 else 2" }
space.parameters = { A = [1, 2, 4], B = [0, 3] }
space.constraints = ["B == 0 or n % B == 0", "m / A >= 1", "n // (m - 5) != 7", "alpha < 2 or A in [1, m]"]
arguments = [
    { name = "step", type = "int" },
    { name = "y", type = "float", shape = ["m", "n"], access = "out" },
    { name = "s", type = "float", shape = ["round_up(n, A)"], access = "scratch" },
]
launch = [
    { global = ["tiles", "max(m - 8, 1)"], local = ["block", 1], repeat = "m // 20 + 1", values.step = "i * n" },
    { global = ["n / 2"], when = "n % 2 == 0", timed = false, defines.LAST = "A" },
]
"""
_MAIN = """
#include "rich.h"
int main(void) {
    long long m, n; double alpha; char device[9], mode[9];
    while (scanf("%8s %lld %lld %lf %8s", device, &m, &n, &alpha, mode) == 5) {
        rich_choice c;
        if (rich_choose(device, m, n, alpha, mode, &c)) {
            printf("%d|%s|%zu", c.exact, c.options, c.elements.s);
            for (int i = 0; i < c.launch_count; i++)
                printf("|%zu %zu %zu %d", c.launches[i].global[0], c.launches[i].local[0],
                       c.launches[i].repeat, c.launches[i].timed);
        }
        puts("");
    }
}
"""


def as_c_prints_it(choice):
    if choice is None:
        return ""
    parts = [int(choice.exact), choice.options, choice.arrays["s"]["shape"][0]]
    for each in choice.launches:
        parts.append(
            f"{each['global'][0]} {[*each['local'], 0][0]} {each.get('repeat', 1)} {int(each.get('timed', 1))}"
        )
    return "|".join(map(str, parts))


def test_the_file_the_module_the_header_and_the_workload_agree_on_random_problems():
    chance = random.Random(0)
    Path("k.cl").write_text("")
    Path("rich.toml").write_text(_RICH)
    tuned = [
        {"m": m, "n": n, "mode": mode}
        for m, n in [(16, 24), (64, 96), (64, 33), (256, 384)]
        for mode in ("same", "full")
    ]
    pretend("rich.toml", lambda *_: chance.uniform(1, 9), problems=tuned, devices=("alpha", "beta"))

    def fails_when_small(device, problem, config):
        return Result(Status.WRONG_RESULT) if config["A"] == 4 and problem["m"] < 9 else 1.0

    with pretend_machine("alpha", fails_when_small), pytest.warns(UserWarning, match="serves no other sizes"):
        for name in ("rich.winners.json", "choose.py", "rich.h"):
            tunefleet.export("rich.toml", name)
    jsonschema.validate(json.loads(Path("rich.winners.json").read_text()), SCHEMA)
    subprocess.run(["cc", "-Wall", "-Werror", "-xc", "-", "-I.", "-o", "main"], input=_MAIN.encode(), check=True)
    choose = runpy.run_path("choose.py")["choose"]

    questions = [(device, {"alpha": 0.5} | problem) for problem in tuned for device in ("alpha", "beta")]
    for _ in range(300):
        m, n = (chance.choice([chance.randint(-1, 12), chance.randint(1, 500), 32, 48]) for _ in "mn")
        values = {
            "m": m,
            "n": n,
            "alpha": chance.choice([0.5, 0.0, 3.25]),
            "mode": chance.choice(["same", "full", "no"]),
        }
        questions.append((chance.choice(["alpha", "alpha", "alpha", "beta"]), values))
    typed = "".join("{} {m} {n} {alpha} {mode}\n".format(device, **problem) for device, problem in questions)
    printed = subprocess.run("./main", input=typed, capture_output=True, text=True, check=True).stdout.splitlines()

    workload = tunefleet.load_workload("rich.toml")
    stand_ins = 0
    for (device, problem), line in zip(questions, printed, strict=True):
        answer = choose(device, **problem)
        assert as_c_prints_it(answer) == line, problem
        for given in (None, workload):
            if answer is None:
                with pytest.raises(tunefleet.TuneError):
                    tunefleet.best(given, problem, device=device, store="rich.winners.json")
                continue
            choice = tunefleet.best(given, problem, device=device, store="rich.winners.json")
            shared = ["exact", "config", "defines", "flags", "launches", "arrays"]
            assert [getattr(choice, name) for name in shared] == [answer[name] for name in shared], problem
        if answer and not answer.exact:
            stand_ins += 1
            assert device == "alpha" and answer.config["A"] != 4
    assert stand_ins > 30


def test_a_file_answers_only_for_its_objective(tmp_path):
    path = write_tiled(tmp_path)
    tune_and_export(path)
    plain = json.loads(Path(FILE).read_text())
    aims = {"goals": [["minimise", "energy_j"]], "require": []}
    Path(FILE).write_text(json.dumps(plain | {"objective": "minimise energy_j", "aims": aims}))
    asked = {"problem": {"n": 64}, "store": FILE, "device": "alpha"}
    assert tunefleet.best(**asked).exact and tunefleet.best(path, minimise="energy_j", **asked).exact
    for refused in (
        lambda: tunefleet.best(path, **asked),
        lambda: tunefleet.best(minimise="time_ms", **asked),
        lambda: tunefleet.export(path, FILE),
    ):
        with pytest.raises(
            tunefleet.InputError, match="has winners that minimise energy_j, and not that minimise time"
        ):
            refused()
