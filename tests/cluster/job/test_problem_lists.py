"""Jobs over lists of problems, on pretend devices."""

import math
from pathlib import Path

import pytest
from commands import tune_here, write_workload
from stores import pretend, pretend_cluster

from tunefleet.core.errors import InputError
from tunefleet.core.results import Result, Status
from tunefleet.search.scheduling.stopping import NEIGHBOURS_WERE_RIGHT


def by_value(device, problem, config):
    return 1 + config["V"]


def studied(problem=None, **options):
    return [tuple(study.problem.values()) for study in pretend("twice.toml", by_value, problem, **options).studies]


def test_rows_override_the_problem_and_given_values_multiply_them():
    file = write_workload(".", 2)
    file.write_text(file.read_text() + "[[problems]]\nn = 32\n[[problems]]\noffset = 1\n")
    assert studied() == [(32, 0), (256, 1)]
    assert studied({"offset": [2, 3]}, problems=[{"n": 16}, {"n": 64}]) == [(16, 2), (16, 3), (64, 2), (64, 3)]
    assert studied(problems=[{"n": 48}, {"N": "48", "offset": 0}]) == [(48, 0)]
    with pytest.raises(InputError, match="the list is empty"):
        studied(problems=[])


def test_options_that_look_like_two_shapes_make_four_studies_and_say_so():
    write_workload(".", 2)
    with pretend_cluster(["alpha"], by_value):
        done = tune_here("submit", "twice.toml", "--problem", "n=16,offset=1", "--problem", "n=32,offset=2")
    assert "each of the 4 combinations" in done.stderr
    assert "--problems FILE" in done.stderr
    assert done.stdout.count("Winner: V=0") == 4


def test_a_long_list_is_shown_as_a_table_with_the_failures_of_a_study_that_has_no_winner():
    def outcome(device, problem, config):
        if problem["n"] == 160 or config["V"] == 1:
            return Result(Status.WRONG_RESULT, f"wrong at {problem['n']}")
        return 4 - config["V"]

    write_workload(".", 3)
    Path("shapes.csv").write_text("n\n" + "\n".join(str(16 * number) for number in range(1, 11)))
    with pretend_cluster(["alpha"], outcome):
        done = tune_here("submit", "twice.toml", "--problems", "shapes.csv", code=1)
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert lines[2:4] == ["n trials failed time gain winner", "16 3 1 2.004 ms 2.00x V=2"]
    assert lines[12] == "160 3 3 none"
    assert "wrong at 160" in lines
    assert "Configs have failed in 8 more of the studies." in lines
    assert "10 of 10 studies done, 30 trial(s)" in done.stderr


def tune_tiles(outcome, sizes, **options):
    file = write_workload(".", 6)
    file.write_text(file.read_text().replace("[launch]", 'A = "range(6)"\nB = "range(6)"\n[launch]'))
    problems = [{"n": size} for size in sizes]
    return pretend(file, outcome, problems=problems, strategy="guided", budget="auto", workers=1, **options).studies


def bowl(device, problem, config):
    return 1 + math.dist(config.values(), (2, 3, 4))


@pytest.mark.slow
def test_only_a_study_with_close_neighbours_ends_early_and_it_finds_the_best():
    *first, close, far = tune_tiles(bowl, [160, 176, 192, 208, 160_000])
    assert close.stop_reason == NEIGHBOURS_WERE_RIGHT
    assert close.best.config == {"V": 2, "A": 3, "B": 4}
    assert NEIGHBOURS_WERE_RIGHT not in [study.stop_reason for study in [*first, far]]


@pytest.mark.slow
def test_a_value_that_suits_only_one_problem_is_found_although_its_neighbours_advise_against_it():
    def outcome(device, problem, config):
        if config["V"] == 5 and problem["n"] == 208:
            return bowl(device, problem, config) / 10
        return bowl(device, problem, config)

    odd_one = tune_tiles(outcome, [160, 176, 192, 208])[-1]
    assert odd_one.best.config["V"] == 5
    assert odd_one.stop_reason != NEIGHBOURS_WERE_RIGHT
