import random
from collections import Counter

import pytest
from simulated import line, make_study, run, searched, timed

from tunefleet.core.errors import InputError
from tunefleet.core.results import Result, Status
from tunefleet.search.messages import Lost
from tunefleet.search.scheduling.shards import Shards
from tunefleet.search.scheduling.study import Study


def values(study):
    return sorted(trial.config["V"] for trial in searched(study))


def test_shards_are_balanced_leased_from_the_front_and_stolen_from_the_back():
    shards = Shards()
    for worker in "abc":
        shards.join(worker)
    shards.add(range(14))
    assert [shards.lease("b", 2), shards.lease("c", 9)] == [[5, 6], [10, 11, 12, 13]]
    assert shards.lease("c", 9) == [2, 3, 4]
    shards.leave("b")
    assert [shards.lease("a", 9), shards.lease("c", 9), len(shards)] == [[0, 1, 7, 8], [9], 0]


def test_the_default_is_trial_zero_even_if_it_finishes_last():
    study = make_study(line(10), 10, "random")
    run([study], lambda config: timed(1.0, wall_ms=9e4 if config["V"] == 0 else 1), workers=3)
    assert (searched(study)[-1].config, searched(study)[-1].number) == ({"V": 0}, 0)
    assert sorted(trial.number for trial in study.journal.trials) == list(range(len(study.journal.trials)))


def test_stealing_keeps_workers_busy_when_trial_times_are_skewed():
    study, walls = make_study(line(400)), [1000 if value < 100 else 10 for value in range(400)]
    pool = run([study], lambda config: timed(1.0, walls[config["V"]]), workers=4, appetite=2)
    assert pool.now() < 1.1 * sum(walls) / 4 / 1e3


@pytest.mark.parametrize("seed", range(10))
def test_lost_workers_lose_and_repeat_nothing(seed):
    study, chance = make_study(line(200), 150, "random"), random.Random(seed)
    doomed = [f"worker-{number}" for number in range(5)]

    def meddle(pool, coordinator):
        if doomed and len(coordinator.loads) > len(doomed) and chance.random() < 0.05:
            pool.lose(doomed.pop())

    run([study], workers=6, appetite=4, meddle=meddle)
    assert len(values(study)) == len(set(values(study))) == 150
    assert len(doomed) < 5


def test_a_config_that_takes_down_its_workers_is_blamed_the_third_time():
    study, lost = make_study(line(10)), []

    def meddle(pool, coordinator):
        for load in coordinator.loads.values():
            if {"V": 4} in load.tasks.values() and load.name not in lost:
                lost.append(load.name)
                pool.lose(load.name, suspicion=1)

    run([study], workers=5, meddle=meddle)
    assert len(lost) == 3
    assert {trial.config["V"]: trial.result.status for trial in searched(study) if not trial.result.ok} == {
        4: "crashed"
    }
    assert values(study) == list(range(10))


def test_a_study_fails_when_its_last_worker_is_gone():
    study = make_study(line(10))
    run([study], meddle=lambda pool, coordinator: study.spent == 3 and pool.lose("worker-0"))
    assert "no worker is left" in study.failure


def test_groups_of_workers_take_different_studies():
    studies = [make_study(line(100), 60, name=name) for name in "ab"]
    run(studies, workers=4)
    assert [study.spent for study in studies] == [60, 60]
    late = [{trial.worker for trial in searched(study)[10:50]} for study in studies]
    assert len(late[0]) == len(late[1]) == 2
    assert not late[0] & late[1]


def test_studies_share_the_time_limit_and_still_get_winners():
    studies = [make_study(line(1000), name=name) for name in "abcd"]
    pool = run(studies, workers=2, appetite=8, time_s=100)
    assert 98 <= pool.now() <= 103
    assert all(40 <= study.spent <= 60 and study.winner for study in studies)


def test_unsupported_configs_never_run_and_cost_no_budget():
    study, ran = make_study(line(30), 5, lacks=lambda config: "odd" * (config["V"] % 2) or None), []
    run([study], lambda config: ran.append(config["V"]) or timed(1.0), workers=2)
    assert study.statuses == {Status.OK: 5, Status.UNSUPPORTED: 4}
    assert set(ran) == {0, 2, 4, 6, 8}


SYNTAX_ERROR = Result(Status.COMPILE_ERROR, "k.cl:3: error: expected ';'", extra={"first_error": "k.cl:3"})


@pytest.mark.parametrize("workers", [1, 4])
def test_the_same_compile_error_everywhere_stops_the_study(workers):
    study = make_study(line(200))
    run([study], lambda config: SYNTAX_ERROR, workers=workers)
    assert study.spent <= 12 + 3 * workers
    assert "same error" in study.failure


@pytest.mark.parametrize(("budget", "expected"), [(None, 200), (30, 30)])
def test_a_long_run_of_compile_errors_does_not(budget, expected):
    study = make_study(line(200), budget)
    run([study], lambda config: SYNTAX_ERROR if config["V"] < 180 else timed(1.0), workers=2)
    assert len(values(study)) == len(set(values(study))) == expected
    assert study.winner.config["V"] >= 180


def test_a_mismatch_in_the_default_config_is_bad_input_and_stores_nothing():
    study = make_study(line(10))
    with pytest.raises(InputError, match="takes 3"):
        run(
            [study], lambda c: Result(Status.LAUNCH_ERROR, "takes 3", wall_ms=1 if c["V"] else 99, bad_workload=True), 3
        )
    assert study.journal.trials == []


def test_the_heat_finds_a_config_that_was_disturbed_in_the_search():
    study, seen = make_study(line(50)), Counter()

    def evaluate(config):
        seen[config["V"]] += 1
        return timed((1.5 if seen[30] == 1 else 0.8) if config["V"] == 30 else 1.0, wall_ms=200)

    run([study], evaluate)
    assert study.winner.config == {"V": 30}
    assert sum(trial.phase == "final" for trial in study.journal.trials) <= 7


def test_a_leader_that_fails_the_final_gives_way_to_the_next():
    study, seen = make_study(line(5)), Counter()

    def evaluate(config):
        seen[config["V"]] += 1
        return Result(Status.WRONG_RESULT) if config["V"] == 4 and seen[4] > 1 else timed(2.0 ** -config["V"])

    run([study], evaluate)
    assert (study.winner.config, study.winner.speedup) == ({"V": 3}, 8)


def test_a_final_that_takes_down_its_workers_is_given_up():
    study = make_study(line(5))

    def meddle(pool, coordinator):
        for load in coordinator.loads.values():
            if load.final and pool._events and not isinstance(pool._events[0][2], Lost):
                pool._events.clear()
                pool.lose(load.name, suspicion=1)

    run([study], workers=9, meddle=meddle)
    assert "ran the final was lost" in study.failure


def test_a_steps_work_does_not_grow_with_the_studies_that_wait(monkeypatch):
    looks, final = Counter(), Study.final
    monkeypatch.setattr(Study, "final", lambda study: looks.update([study.id]) or final(study))
    studies = [make_study(line(3), name=str(number)) for number in range(60)]
    run(studies, workers=2)
    assert all(study.winner for study in studies) and max(looks.values()) < 5
