"""The guided search under objectives other than the plain one."""

import itertools
import math

import numpy as np
import pytest
from simulated import make_study, run, searched

from tunefleet.core.results import Result, Status
from tunefleet.search.objectives import PLAIN, Judge
from tunefleet.search.scheduling.stopping import NEIGHBOURS_WERE_RIGHT
from tunefleet.search.scoring import Scoring
from tunefleet.search.space.axes import Axis
from tunefleet.search.space.space import Space
from tunefleet.search.strategies.guided import planner
from tunefleet.search.strategies.guided.hypervolume import front_of, log_expected_growth, open_boxes
from tunefleet.search.strategies.guided.surrogate import Belief
from tunefleet.search.strategies.hints import Hint
from tunefleet.workloads.aims import overridden

GRID = Space([Axis.of(name, range(12)) for name in "XYZ"])
HUGE = Space([Axis.of(name, range(12)) for name in "XYZABC"])


def apart(config, *centre):
    return math.dist([config[name] for name in "XYZ"], centre)


def study_of(measure, space=GRID, budget=40, strategy="guided", seed=0, workers=1, advice=None, **aims):
    """`measure` gives a config's metrics, or the status with which it fails."""

    def evaluate(config):
        metrics = measure(config)
        if isinstance(metrics, Status):
            return Result(metrics)
        return Result(Status.OK, samples_ms=(metrics.pop("time_ms", 1.0),) * 5, extra={"metrics": metrics})

    study = make_study(space, budget, strategy, seed=seed, judge=Judge(overridden(PLAIN, aims)))
    if advice:
        study.strategy.hints = lambda: [advice]
        study.strategy.has_neighbours = lambda: True
    run([study], evaluate, workers)
    return study


def tried(study):
    return [study.space.key(trial.config) for trial in searched(study)]


@pytest.mark.parametrize(
    ("direction", "score"),
    [
        ("maximise", lambda distance: 100 / (1 + distance)),
        ("maximise", lambda distance: 2 - distance),
        ("minimise", lambda distance: distance),
        ("minimise", lambda distance: distance - 50),
    ],
    ids=["positive", "either sign", "down to zero", "negative"],
)
def test_an_auto_search_finds_the_best_of_any_metric_and_ends(direction, score):
    def measure(config):
        return {"score": score(apart(config, 8, 3, 6))} if config["Y"] < 8 else {}

    study = study_of(measure, budget="auto", **{direction: "score"})
    assert study.winner.config == {"X": 8, "Y": 3, "Z": 6}
    assert "next to no gain" in study.stop_reason
    assert len(tried(study)) < 100


@pytest.mark.parametrize("best", [-30, 0])
def test_neighbours_are_followed_whatever_the_sign_of_the_loss(best):
    advice = Hint("near", [(config, apart(config, 8, 3, 6)) for config in GRID if config["Z"] in (2, 6)])
    options = {"budget": "auto", "advice": advice, "minimise": "loss"}
    study = study_of(lambda config: {"loss": best + apart(config, 8, 3, 6)}, **options)
    assert study.stop_reason == NEIGHBOURS_WERE_RIGHT


def fast_or_exact(config):
    return {"time_ms": 1 + apart(config, 1, 1, 1), "error": apart(config, 9, 8, 9)}


@pytest.mark.parametrize(("seed", "workers"), [(0, 1), (1, 1), (2, 4)])
def test_requirements_lead_to_a_small_region_far_from_the_optimum(seed, workers):
    allowed = [config for config in GRID if fast_or_exact(config)["error"] < 1.8]
    assert len(allowed) / GRID.count < 0.02
    study = study_of(fast_or_exact, seed=seed, workers=workers, require="error < 1.8")
    assert study.winner.config == {"X": 8, "Y": 7, "Z": 8}


def test_many_conditions_steer_past_failures_and_pruned_trials():
    def measure(config):
        if config["X"] == 11:
            return Status.PRUNED
        return Status.CRASHED if config["Y"] > 9 else {"time_ms": 1.0 + sum(config.values()), "x": config["X"]}

    study = study_of(measure, budget=60, require=["8 <= x <= 9", "6 <= Y <= 7", "8 <= Z <= 9"])
    assert study.winner.config == {"X": 8, "Y": 6, "Z": 8}


@pytest.mark.parametrize("status", [Status.PRUNED, Status.CRASHED])
def test_a_search_goes_on_while_all_fails(status):
    study = study_of(lambda config: status, budget=20, minimise="time_ms,error", require="error < 1")
    assert len(set(tried(study))) == 20


@pytest.mark.slow
def test_an_auto_search_gives_up_on_what_cannot_be_met_but_not_soon():
    study = study_of(fast_or_exact, budget="auto", require="error < 0")
    assert 200 <= len(tried(study)) < 400
    assert (9, 8, 9) in tried(study)


def share_of_the_front(study, measure):
    """Only X, Y and Z count."""
    outcomes = {GRID.key(config): study.findings.judge.outcome(config, measure(config)) for config in GRID}
    losses = {key: outcome.standing for key, outcome in outcomes.items() if outcome.standing}
    keys = [key[:3] for key in tried(study)]
    return Scoring(losses, is_time=False).fractions(keys, len(keys))[-1]


def test_the_search_covers_a_front_better_than_twice_as_many_random_trials():
    guided = study_of(fast_or_exact, budget=50, minimise="time_ms,error")
    shuffled = study_of(fast_or_exact, budget=100, strategy="random", minimise="time_ms,error")
    assert share_of_the_front(guided, fast_or_exact) > 0.9 > share_of_the_front(shuffled, fast_or_exact)


def test_equal_bests_in_one_goal_do_not_hold_the_search():
    def measure(config):
        return {"registers": round(8 * apart(config, 11, 3, 6)), "spills": max(0, config["X"] - 1)}

    study = study_of(measure, budget=60, minimise="registers,spills")
    assert sum(x <= 1 for x, _, _ in tried(study)[20:]) < 15
    assert share_of_the_front(study, measure) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"space": HUGE, "budget": 70},
        {"budget": 200, "workers": 40},
        {"budget": "auto"},
        {"budget": 60, "require": "Z >= 7"},
        {"budget": 80, "maximise": "third"},
    ],
    ids=["large space", "batches", "auto", "requirement", "three goals"],
)
def test_a_front_is_found_with(options):
    def measure(config):
        return fast_or_exact(config) | {"third": -apart(config, 9, 1, 5)}

    study = study_of(measure, minimise="time_ms,error", **options)
    assert share_of_the_front(study, measure) > 0.85
    assert len(set(tried(study))) == len(tried(study)) < 400


def test_a_search_that_forgets_results_repeats_none(monkeypatch):
    monkeypatch.setattr(planner, "_REMEMBERED", 80)
    study = study_of(fast_or_exact, budget=200, workers=30, minimise="time_ms,error", require="Z > 2")
    assert len(set(tried(study))) == 200
    assert share_of_the_front(study, fast_or_exact) > 0.85


@pytest.mark.parametrize("goals", [2, 3])
def test_the_open_boxes_cover_once_what_the_front_does_not_dominate(goals):
    random = np.random.default_rng(0)
    points = random.random((12, goals))
    lows, highs = open_boxes(points[front_of(points)], np.ones(goals))
    for place in random.random((200, goals)):
        boxes = ((lows <= place) & (place < highs)).all(axis=1).sum()
        assert boxes == (not (points <= place).all(axis=1).any())


def test_the_boxes_of_eight_goals_are_few():
    lows, _ = open_boxes(np.random.default_rng(0).dirichlet(np.ones(8), 100), np.ones(8))
    assert len(lows) == 64


def test_a_sure_result_is_expected_to_add_its_own_area():
    means = np.array([[0.4, 0.4], [-1.1, 1.9], [1, 1]], np.float32)
    nothing = np.zeros(0)
    goals = [Belief(mean, np.full(3, 1e-4, np.float32), nothing, nothing, nothing) for mean in means.T]
    # The front counts as (-0.1, 0.9) and (0.9, -0.1), and the volume ends at 2.4.
    growth = np.exp(log_expected_growth(goals, np.array([[0.0, 1.0], [1.0, 0.0]])))
    assert growth == pytest.approx([0.5 * 0.5, 1 * 0.5, 0], abs=1e-4)


def test_the_sampled_volume_of_three_goals_is_near_the_true_one():
    losses = {key: tuple(map(float, key)) for key in itertools.product(range(-4, 5), repeat=3) if min(key) > -4}
    losses[-4, -4, -4] = (-4.0, -4.0, -4.0)
    # The median is 0, so each goal spans 4.
    scores = Scoring(losses, is_time=False).fractions([(1, -3, -3), (-2, -2, -3), (-4, -4, -4)], 3)
    assert scores == pytest.approx([0, 2 * 2 * 3 / 64, 1], abs=0.01)
