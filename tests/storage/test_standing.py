"""One rule says what stands, so all readers agree, and none gives a config that a row shows to be wrong."""

import contextlib
import json
import random
import shutil
import subprocess
import warnings
from dataclasses import replace
from pathlib import Path

import pytest
from commands import tune
from stores import named, pretend, pretend_machine

import tunefleet
from tunefleet.core.results import Result, Status
from tunefleet.storage.sql import query
from tunefleet.storage.store import Store

SIZES, EDGE = (64, 512), 7
WRONG = Result(Status.WRONG_RESULT, "y differs")


def write(folder=".", version=0, values=(1, 2, 3, 4), more=""):
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "k.cl").write_text(f"__kernel void k(__global int *y) {{ y[get_global_id(0)] = {version}; }}")
    Path(folder, "k.toml").write_text(f"""
        kernel = {{ source = "k.cl", function = "k" }}
        problem.n = 64
        space.parameters.V = {list(values)}
        launch.global = ["n"]
        arguments = {{ name = "y", type = "int", shape = ["n"], access = "out" }}
        {more}""")
    return Path(folder, "k.toml")


def faster_upwards(device, problem, config):
    return 8 / config["V"]


def failing(value, result=WRONG):
    return lambda device, problem, config: result if config["V"] == value else 8 / config["V"]


@pytest.fixture(autouse=True)
def checks():
    with pretend_machine("alpha") as run:
        yield run


class World:
    """A user who edits, tunes, looks up and copies stores, on a machine where configs turn wrong or slow."""

    def __init__(self, seed):
        self.draw = random.Random(seed)
        self.version, self.values, self.has_edge = 0, [1, 2, 3, 4, 5], False
        self.broken, self.times = set(), {value: 9 - value for value in self.values}
        self.version_of, self.jobs, self.steps = {}, [], []
        self.write()

    def write(self):
        write(".", self.version, self.values, f"check.sizes = {{ n = {EDGE} }}" if self.has_edge else "")

    def outcome(self, device, problem, config):
        wrong = replace(WRONG, message=f"y differs by {config['V']}")  # Alike ones would outvote the default.
        return wrong if (problem["n"], config["V"]) in self.broken else self.times[config["V"]]

    def step(self):
        steps = (
            [self.tune] * 5 + [self.look_up, self.flip] * 2 + [self.edit, self.narrow, self.edge, self.slow, self.copy]
        )
        (step := self.draw.choice([*steps, self.merge, self.compact]))()
        self.steps.append(step.__name__)
        self.note_versions()

    def note_versions(self):
        for row in (row for store in ("tune-results", "other") for row in Store(store).rows("trials", ["job"])):
            self.version_of.setdefault(row["job"], self.version)

    def tune(self):
        choose = self.draw.choice
        options = {
            "budget": choose([1, 3, 5, 5]),
            "fresh": choose([False, True]),
            "cache": choose(["warm"] * 3 + ["cold"]),
        }
        store, n = choose(["tune-results"] * 2 + ["other"]), choose(SIZES)
        job = pretend("k.toml", self.outcome, {"n": n}, store=store, **options)
        self.note_versions()
        if best := job.studies[0].best:
            assert best.config["V"] not in self.shown_wrong(n, store)

    def look_up(self):
        with contextlib.suppress(tunefleet.TuneError):
            tunefleet.best("k.toml", {"n": self.draw.choice([*SIZES, EDGE])}, verify=True)

    def flip(self):
        self.broken ^= {(self.draw.choice([*SIZES, EDGE]), self.draw.choice([3, 4, 5, 5]))}

    def slow(self):
        self.times[self.draw.choice(self.values)] = self.draw.uniform(1, 20)

    def edit(self):
        self.version ^= 1
        self.write()

    def narrow(self):
        self.values = [1, 2, 3, 4] if 5 in self.values else [1, 2, 3, 4, 5]
        self.write()

    def edge(self):
        self.has_edge = not self.has_edge
        self.write()

    def copy(self):
        if Path("other").exists():
            shutil.copytree("other", "tune-results", dirs_exist_ok=True)

    def merge(self):
        if Path("other").exists():
            tunefleet.merge("other")

    def compact(self):
        tunefleet.compact()

    def shown_wrong(self, n, store="tune-results"):
        """Read off the raw rows, with no help from the rule."""
        rows = Store(store).rows("trials", status="wrong_result")
        return {
            json.loads(row["config"])["V"]
            for row in rows
            if self.version_of[row["job"]] == self.version
            and json.loads(row["extra"]).get("edge_problem", json.loads(row["problem"]))["n"]
            in {n, EDGE if self.has_edge else n}
        }


def header_answers(sizes):
    try:
        tunefleet.export("k.toml", "k.h")
    except tunefleet.InputError:
        return {}
    calls = "".join(f'if (k_choose(0, {n}, &c)) printf("{n} %d %lld\\n", c.exact, c.config.V);' for n in sizes)
    Path("main.c").write_text(f'#include "k.h"\nint main(void) {{ k_choice c; {calls} }}')
    subprocess.run(["cc", "main.c"], check=True)
    lines = (map(int, line.split()) for line in subprocess.check_output("./a.out", text=True).splitlines())
    return {n: (bool(exact), value) for n, exact, value in lines}


def assert_readers_agree(world):
    header_answers([*SIZES, EDGE])  # These may reject more configs, which all readers must then know.
    for n in [*SIZES, EDGE]:
        with contextlib.suppress(tunefleet.TuneError):
            tunefleet.best("k.toml", {"n": n})
    world.note_versions()
    header, exact = header_answers([*SIZES, EDGE]), {}
    world.note_versions()
    for n in [*SIZES, EDGE]:
        with contextlib.suppress(tunefleet.TuneError):
            choice = tunefleet.best("k.toml", {"n": n}, verify=False)
            assert choice.config["V"] in set(world.values) - world.shown_wrong(n)
            exact |= {n: choice.config["V"]} if choice.exact else {}
        assert header.get(n, (False, None))[1] not in world.shown_wrong(n)
    rows = query(Store(), "FROM current_winners WHERE latest AND cache = 'warm'", lambda _: lambda _: True).to_pylist()
    assert {json.loads(row["problem"])["n"]: json.loads(row["config"])["V"] for row in rows} == exact
    if all(json.loads(row["settings"])["cache"] == "cold" for row in Store().rows("jobs")):
        return
    exported = json.loads(tunefleet.export("k.toml"))
    assert {each["problem"]["n"]: each["config"]["V"] for each in exported["winners"] if not each["stale"]} == exact
    assert {n: value for n, (is_exact, value) in header.items() if is_exact} == exact
    for each in exported["trials"]:
        if each["status"] == "ok" and world.version_of[each["job"]] == world.version:
            assert each["config"]["V"] not in world.shown_wrong(each["problem"]["n"])
    for job in (row["job"] for row in Store().rows("jobs") if world.version_of.get(row["job"]) == world.version):
        (study,) = tunefleet.status(job).studies
        if study.best and not world.has_edge:  # A job is judged by the edge sizes that it had.
            assert study.best.config["V"] not in world.shown_wrong(study.problem["n"])


SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))]
SEEDS += [pytest.param(seed, marks=[pytest.mark.slow, pytest.mark.heavy]) for seed in range(8, 24)]


@pytest.mark.parametrize("seed", SEEDS)
def test_after_any_sequence_all_readers_agree_and_none_gives_a_wrong_config(seed, monkeypatch):
    if seed % 2:  # As in a large store, outlines then decide which files are opened.
        monkeypatch.setattr("tunefleet.storage.store.FEW_FILES", 0)
    world = World(seed)
    pretend("k.toml", world.outcome)
    world.note_versions()
    with pretend_machine("alpha", world.outcome), warnings.catch_warnings(action="ignore"):
        for _ in range(3):
            for _ in range(6):
                world.step()
            assert_readers_agree(world)


def test_the_latest_job_that_timed_both_winners_decides():
    pretend(path := write(), faster_upwards)
    pretend(path, lambda device, problem, config: config["V"], fresh=True)
    assert tunefleet.best(path).config == {"V": 1}


def test_with_no_such_job_the_larger_gain_decides():
    pretend(write(values=[1, 4]), faster_upwards)
    pretend(write(values=[1, 2]), faster_upwards, store="other")
    shutil.copytree("other", "tune-results", dirs_exist_ok=True)
    choice = tunefleet.best(write())
    assert (choice.config, choice.exact) == ({"V": 4}, True)


def test_a_config_that_was_wrong_once_does_not_win_a_fresh_or_a_cold_job():
    pretend(path := write(), failing(4))
    for options in ({"fresh": True}, {"cache": "cold"}):
        assert pretend(path, faster_upwards, **options).studies[0].best.config == {"V": 3}


def test_a_new_edge_size_costs_the_winner_one_check(checks):
    pretend(write(), faster_upwards)
    path = write(more="check.sizes = { n = 7 }")
    assert not tunefleet.best(path, verify=False).exact
    assert [tunefleet.best(path).exact for _ in range(2)] == [True, True] and len(checks) == 1


@pytest.mark.slow
def test_a_lookup_refuses_when_all_are_wrong_or_when_it_cannot_check():
    pretend(path := write(), lambda device, problem, config: replace(WRONG, message=str(config)))
    for verify in (None, False):
        with pytest.raises(tunefleet.TuneError, match="V=1 is stored as wrong_result"):
            tunefleet.best(path, verify=verify)
    pretend(path, faster_upwards, devices=["beta"])
    done = tune("best", path, "--device=beta", "--problem=n=65", "--options", code=1)
    assert not done.stdout and "this machine has no beta" in done.stderr
    assert "-DV=4" in tune("best", path, "--device=beta", "--problem=n=65", "--options", "--no-verify").stdout


def test_another_drivers_winner_is_checked_when_this_machines_device_is_named(checks):

    pretend(path := write(), faster_upwards, devices=[replace(named("alpha"), driver="older")])
    choice = tunefleet.best(path, device="alpha")
    assert (choice.exact, choice.verified, choice.device_class, len(checks)) == (
        False,
        True,
        named("alpha").device_class,
        1,
    )


def test_damage_to_another_workloads_file_does_not_stop_a_lookup():
    pretend(path := write(), faster_upwards)
    job = pretend(write("b", more='name = "b"'), faster_upwards)
    next(Path("tune-results/trials").glob(f"{job.job}*")).write_bytes(b"PAR1")
    assert tunefleet.best(path).exact
    for read in (tunefleet.best, lambda path: tunefleet.export(path, format="header"), tunefleet.results):
        with pytest.raises(tunefleet.TuneError, match=f"{job.job}.*cannot be read"):
            read("b/k.toml")


def test_two_workloads_of_one_name_keep_their_trials_apart(checks):
    first, second = write("a", 0), write("b", 1, [1, 2, 3, 4, 5])
    pretend(first, faster_upwards)
    assert not tunefleet.best(second).exact and len(checks) == 1
    with pytest.raises(tunefleet.InputError, match="no trials"):
        tunefleet.results(second)
    job = pretend(second, faster_upwards, strategy="guided")
    assert not job.studies[0].learned_from and not any("stale" in each for each in job.notices)
    assert [tunefleet.results(each).num_rows for each in (first, second)] == [4, 5]
    with pytest.raises(tunefleet.InputError, match="several workloads are named 'k'"):
        tunefleet.best("k")


def test_a_cold_job_is_no_edit_and_stays_out_of_the_warm_results():
    pretend(path := write(), faster_upwards)
    assert not any("edited" in each for each in pretend(path, faster_upwards, cache="cold", budget=1).notices)
    assert tunefleet.results(path).num_rows == 4


@pytest.mark.parametrize(
    ("failure", "is_tried_again"),
    [
        (Result(Status.COMPILE_ERROR, "k.cl:1:1: error: too large"), False),
        (Result(Status.CRASHED, "the process died of SIGSEGV (Segmentation fault)"), False),
        (Result(Status.PRUNED, "stopped after 1 s, as far slower than the best"), False),
        (Result(Status.COMPILE_ERROR, "k.cl:1:1: fatal error: blas.h: No such file or directory"), True),
        (Result(Status.COMPILE_ERROR, "cc: fatal error: cannot execute 'cc1'"), True),
        (Result(Status.CRASHED, "the process died of SIGKILL (Killed)"), True),
        (Result(Status.CRASHED, "every worker that ran this config was lost"), True),
        (Result(Status.LAUNCH_ERROR, "a buffer of 8 bytes cannot be allocated"), True),
    ],
)
def test_only_a_failure_that_was_the_configs_is_reused(failure, is_tried_again):
    pretend(path := write(), failing(4, failure))
    assert pretend(path, faster_upwards).studies[0].trials == is_tried_again


def test_unsupported_is_judged_again_in_both_directions():
    pretend(write(more='space.requires = "V < 4"'), faster_upwards)
    assert pretend(write(), faster_upwards).studies[0].best.config == {"V": 4}
    assert pretend(write(more='space.requires = "V < 3"'), faster_upwards).studies[0].best.config == {"V": 2}


def test_a_pruned_config_gets_its_turn_when_its_leader_falls():
    pruned = Result(Status.PRUNED, "stopped after 1 s, as far slower than the best")
    outcomes = {1: [1], 2: [pruned, 1500]}

    def outcome(device, problem, config):
        left = outcomes[config["V"]]
        return WRONG if problem["n"] == EDGE and config["V"] == 1 else left.pop(0) if len(left) > 1 else left[0]

    assert pretend(write(values=[1, 2], more="check.sizes = { n = 7 }"), outcome).studies[0].best.config == {"V": 2}
    pretend(path := write(version=1, more="space.default.V = 1"), failing(4, pruned))
    path.write_text(path.read_text() + '\nspace.requires = "V == 4"')
    assert pretend(path, faster_upwards).studies[0].statuses["ok"] == 1


def test_a_float_is_not_the_integer_of_the_same_value(checks):
    pretend(write(values=[1, 2]), faster_upwards)
    assert not tunefleet.best(path := write(values=[1, 2.0]), verify=False).exact
    assert pretend(path, faster_upwards).studies[0].trials == 1


def test_the_header_offers_for_other_sizes_only_what_has_passed_on_a_spread_of_them():
    def odd_sizes_fail(device, problem, config):
        return WRONG if config["V"] == 4 and problem["n"] % 8 else 8 / config["V"]

    pretend(write(), odd_sizes_fail)
    with pretend_machine("beta"), pytest.warns(match="serves no other sizes"):
        assert header_answers([64, 65]) == {64: (True, 4)}
    with pretend_machine("alpha", odd_sizes_fail) as run:
        assert header_answers([64, 65]) == {64: (True, 4), 65: (False, 3)}
    assert {problem["n"] for problem, config in run if config["V"] == 3} == {1, 7, 21, 34, 63, 64, 65, 129}


def test_of_many_tuned_sizes_a_few_that_lie_far_apart_serve_the_untuned(monkeypatch):
    monkeypatch.setattr("tunefleet.shipping._MOST_SPREAD", 2)
    pretend(write(), faster_upwards, {"n": [64, 72, 80, 4096]})
    with pretend_machine("alpha") as run:
        answers = header_answers([72, 73, 4000])
    assert answers == {72: (True, 4), 73: (False, 4), 4000: (False, 4)}
    assert len({problem["n"] for problem, _ in run} & {63, 71, 79}) == 1


def test_the_gate_fails_for_a_lost_study_or_a_slower_former_winner_and_refuses_cold_against_warm():
    before = pretend(path := write(), faster_upwards, {"n": [64, 512]})
    assert len(tunefleet.compare(before, pretend(path, faster_upwards, fresh=True)).regressions(5)) == 1
    swapped = pretend(path, lambda device, problem, config: 2 * config["V"], {"n": [64, 512]}, fresh=True)
    comparison = tunefleet.compare(before, swapped)
    assert [each.best.verdict for each in comparison.studies] == ["same"] * 2 and len(comparison.regressions(0.5)) == 2
    with pytest.raises(tunefleet.InputError, match="same --cache"):
        tunefleet.compare(before, pretend(path, faster_upwards, cache="cold")).regressions(0.5)


def test_a_default_that_was_outvoted_in_rows_with_no_sketches_is_not_served():
    pretend(path := write(), lambda device, problem, config: 1 if config["V"] == 1 else WRONG)
    with pytest.raises(tunefleet.TuneError, match="3 of 3 other configs agree"):
        tunefleet.best(path)
    assert pretend(path, faster_upwards).studies[0].best is None


def test_a_row_that_lies_in_two_files_has_one_vote():
    pretend(path := write(values=[1, 2]), lambda device, problem, config: 1 if config["V"] == 1 else WRONG)
    Store().write("trials", "again", Store().read("trials", status="wrong_result"))
    assert tunefleet.best(path).config == {"V": 1}


def test_a_config_that_once_timed_out_in_a_lookup_gets_the_last_turn():
    path = write(values=[1])
    Store().create()
    with pretend_machine("alpha", lambda *_: Result(Status.TIMEOUT)), pytest.raises(tunefleet.TuneError):
        tunefleet.best(path)
    assert tunefleet.best(path).verified


def test_workloads_from_python_that_share_a_name_share_no_trials():
    def build(parameter):
        source, y = "__kernel void f(__global int *y) {}" + f"// {parameter}", {"type": "int", "shape": 1}
        return tunefleet.build_workload(source, "f", {"y": y}, {parameter: [1]}, outputs="y", global_size=1)

    pretend(build("A"), lambda *_: 1.0)
    with pytest.raises(tunefleet.InputError, match="no trials"):
        tunefleet.results(build("B"))
