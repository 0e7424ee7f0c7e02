"""Objectives and fronts, with the real coordinator on pretend workers."""

import random
from collections import Counter

import pytest
from simulated import line, make_study, run, searched

from tunefleet.core.results import Result, Status
from tunefleet.search.expressions.parse import Expression
from tunefleet.search.messages import Finalist, Lease
from tunefleet.search.objectives import PLAIN, Judge
from tunefleet.workloads.aims import overridden


def judge_of(formulas=None, **wishes):
    expressions = {name: Expression(text) for name, text in (formulas or {}).items()}
    return Judge(overridden(PLAIN, wishes), expressions)


def result(time_ms=1.0, readings=None, **metrics):
    samples_ms = tuple(time_ms) if isinstance(time_ms, list) else (time_ms,) * 5
    return Result(Status.OK, samples_ms=samples_ms, extra={"metrics": metrics, "readings": readings or {}})


def tuned(size, evaluate, formulas=None, strategy="exhaustive", patience=None, **wishes):
    study = make_study(line(size), strategy=strategy, patience=patience, judge=judge_of(formulas, **wishes))
    run([study], lambda config: evaluate(config["V"]))
    return study


def front_of(study):
    return [placed.config["V"] for placed in study.winner.front]


@pytest.mark.parametrize("strategy", ["exhaustive", "guided", "nearest"])
@pytest.mark.parametrize(("wish", "winner"), [({"minimise": "score"}, 3), ({"maximize": "score"}, 2)])
def test_a_metric_may_be_zero_negative_or_missing(strategy, wish, winner):
    scores = [{"score": -1}, {}, {"score": 0}, {"score": -7}, {"score": -2}]
    study = tuned(5, lambda v: result(1.0 + v, **scores[v]), strategy=strategy, **wish)
    assert front_of(study) == [winner] and study.winner.config == {"V": winner}
    assert {trial.result.status for trial in searched(study)} == {Status.OK}


@pytest.mark.parametrize("seed", range(12))
def test_the_front_is_the_true_one_where_nothing_is_noisy(seed):
    draw = random.Random(seed)
    names = "abc"[: 2 + seed % 2]
    table = [{name: draw.randint(-4, 4) for name in names} for _ in range(30)]
    study = tuned(30, lambda v: result(**table[v]), maximise="a", minimise=list(names[1:]), require="a + b != 1")
    losses = {(-row["a"], *(row[name] for name in names[1:])) for row in table if row["a"] + row["b"] != 1}
    beaten = {own for own in losses for other in losses if other != own and all(map(int.__le__, other, own))}
    found = [(-table[v]["a"], *(table[v][name] for name in names[1:])) for v in front_of(study)]
    assert found == sorted(losses - beaten)


def test_a_lucky_point_leaves_the_front_and_all_that_it_had_hidden_return():
    calls = Counter()

    def evaluate(v):
        calls[v] += 1
        if v == 20:
            return result(0.1 if calls[v] == 1 else 100.0, error=0)
        return result(1.0 + v, error=20 - v)

    assert front_of(tuned(21, evaluate, minimise=["time_ms", "error"])) == list(range(21))


def test_a_lead_within_the_noise_earns_no_place():
    noise = random.Random(0)

    def evaluate(v):
        usual_ms, error = [(3.0, 1), (1.0, 5), (1.01, 2), (2.0, 1)][v]
        return result([usual_ms * noise.uniform(0.95, 1.05) for _ in range(60)], error=error)

    assert front_of(tuned(4, evaluate, minimise="time_ms,error")) == [2, 3]


def test_the_default_wins_a_tie_in_a_formula_of_noisy_readings():
    def evaluate(v):
        joules = [(10.0, 9.9, 15.0)[v] + wobble for wobble in (-1, 0, 1, -0.5, 0.5)]
        return result(2.0, {"energy_j": joules}, energy_j=joules[1])

    study = tuned(3, evaluate, {"edp": "energy_j * time_ms"}, minimise="edp")
    assert (study.winner.config, study.winner.ties) == ({"V": 0}, ({"V": 1},))
    assert study.winner.front[0].metrics["edp"] == searched(study)[0].result.extra["metrics"]["edp"] == 20


@pytest.mark.parametrize(("goal", "winner"), [("recall", 1), ("recall_per_ms", 0)])
def test_a_steady_metric_needs_less_of_a_lead_than_one_that_rests_on_time(goal, winner):
    def evaluate(v):
        recalls = [0.97 + v / 100 + wobble for wobble in (0, -1e-4, 1e-4, -2e-4, 2e-4)]
        return result(2.0, {"recall": recalls}, recall=recalls[0])

    assert front_of(tuned(2, evaluate, {"recall_per_ms": "recall / time_ms"}, maximise=goal)) == [winner]


def test_no_lesser_config_wins_because_the_meter_failed_in_the_final():
    calls = Counter()

    def evaluate(v):
        calls[v] += 1
        if v < 6 and calls[v] > 1:
            return Result(Status.OK, "another process is on the card", (1.0,) * 5, extra={"unmetered": True})
        return result(energy_j=1.0 + v)

    study = tuned(12, evaluate, minimise="energy_j")
    assert (study.winner, study.failure) == (None, "in the final, another process is on the card")


def test_the_time_that_a_winner_shows_meets_the_requirement():
    study = make_study(line(1), judge=judge_of(require="time_ms < 1"))
    study.restore({"V": 0}, result(0.9), own=True)
    study.conclude(study.final(), [Finalist(result([0.9] * 6 + [1.1] * 5), picking=6)], "worker", "node")
    assert study.winner is None and "no config met the requirements" in study.failure


@pytest.mark.parametrize("goal", ["time_ms", "cost"])
def test_a_config_that_misses_a_requirement_in_the_final_does_not_win(goal):
    calls = Counter()

    def evaluate(v):
        calls[v] += 1
        is_off = v == 9 or (v == 8 and calls[v] > 1)
        return result(2.0 ** (10 - v), error=int(is_off))

    study = tuned(10, evaluate, {"cost": "2 * time_ms"}, minimise=goal, require="error < 1")
    assert front_of(study) == [7]


@pytest.mark.parametrize(
    ("wishes", "words"),
    [
        ({"require": "error < 1"}, 'Nearest is V=0: it does not meet "error < 1", with error=2'),
        ({"minimise": "eror"}, "it has no eror. The metrics are error, time_ms"),
    ],
)
def test_a_study_says_why_no_config_may_win(wishes, words):
    study = tuned(3, lambda v: result(error=2 + v), **wishes)
    assert study.winner is None and words in study.failure


@pytest.mark.parametrize(("wishes", "bars"), [({"minimise": "error"}, {None}), ({"require": "error < 1"}, {None, 5.0})])
def test_a_config_races_only_against_one_that_rules_it_out(wishes, bars):
    seen = set()

    def watch(pool, coordinator):
        send = type(pool).send

        def noting(worker, order):
            if isinstance(order, Lease):
                seen.add(order.best_ms)
            send(pool, worker, order)

        pool.send = noting

    study = make_study(line(6), judge=judge_of(**wishes))
    run([study], lambda config: result([1.0, 1.0, 5.0][min(config["V"], 2)], error=int(config["V"] < 2)), meddle=watch)
    assert seen == bars


def test_patience_lasts_while_the_front_grows():
    study = tuned(40, lambda v: result(a=min(v, 20) + 1, b=-(2 ** min(v, 20))), patience=3, minimise="a,b")
    assert len(searched(study)) == 24


def test_a_huge_front_keeps_its_ends():
    front = front_of(tuned(70, lambda v: result(a=v, b=-v), minimise="a,b"))
    assert (len(front), front[0], front[-1]) == (64, 0, 69)


@pytest.mark.parametrize("rival_error", [1, 2])
def test_a_slow_configs_outliers_do_not_cost_a_far_faster_one_its_place(rival_error):
    disturbed = [0.895, 4.126, 5.343, 0.852, 0.85, 0.95, 9.526, 8.348, 4.176, 0.859]
    fast = [0.091, 0.031, 0.03, 0.03, 0.03, 0.109, 1.932, 0.03, 0.03, 0.03]
    results = [result(disturbed, error=rival_error), result(fast, error=2)]
    assert front_of(tuned(2, results.__getitem__, minimise="time_ms,error"))[0] == 1
