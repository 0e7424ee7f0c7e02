import itertools
import math
import random
import statistics

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from folders import SHARED
from simulated import line, make_study, run, searched, timed

from tunefleet.core.results import Result, Status
from tunefleet.search.expressions.parse import Expression
from tunefleet.search.replay import Recording, replay_once
from tunefleet.search.space.axes import Axis
from tunefleet.search.space.space import Space
from tunefleet.search.strategies import STRATEGIES
from tunefleet.search.strategies.hints import Hint
from tunefleet.storage.recorded import read_recording

GPU_SPACE = SHARED / "spaces" / "convolution-mi250x.parquet"
MIXED = Space(
    [
        Axis.of("A", range(1, 13)),
        Axis.of("B", [0.1, 0.5, 1.5, 2.5, 7.0, 9.5]),
        Axis.of("MODE", ["x", "y", "z", "w"]),
        Axis.of("FAST", [False, True]),
        Axis(["M", "N"], [(m, n) for m in (1, 2, 4, 8) for n in (1, 2, 4, 8) if m * n < 32]),
    ]
)
BEST = {"A": 7, "B": 2.5, "MODE": "z", "FAST": True, "M": 4, "N": 2}


def bowl(config):
    sizes = sum(math.log(config[name] / BEST[name]) ** 2 for name in "ABMN" if name in config)
    return 1 + sizes + (config["MODE"] != "z") + 0.5 * (not config["FAST"])


def search(space=MIXED, time_of=bowl, budget=50, seed=0, hints=(), workers=1, strategy="guided"):
    def evaluate(config):
        return timed(time_of(config)) if time_of(config) else Result(Status.CRASHED)

    study = make_study(space, budget, strategy, seed=seed)
    study.strategy.hints = lambda: hints
    run([study], evaluate, workers)
    return [trial.config for trial in searched(study)], study


def best_times(**options):
    return statistics.mean(min(map(bowl, search(seed=seed, **options)[0])) for seed in range(3))


def sampled(time_of, space=MIXED):
    configs = [space[index] for index in random.Random(0).sample(range(space.count), 150)]
    return Hint("other", [(config, time_of(config)) for config in configs])


def test_it_beats_four_times_as_many_random_trials_on_mixed_parameters():
    assert best_times() < best_times(budget=200, strategy="random")


def test_it_learns_where_configs_fail():
    configs, _ = search(time_of=lambda config: bowl(config) if config["A"] > 6 else None)
    assert sum(config["A"] <= 6 for config in configs[20:]) < 8


def test_a_source_with_other_values_and_parameters_helps():
    other = Space([Axis.of("A", [2, 5, 8, 20]), *MIXED.axes[2:], Axis.of("EXTRA", ["p", "q"])])
    runs = [search(budget=5, hints=hints)[0] for hints in ([sampled(bowl, other)], [])]
    warm, cold = (min(bowl(config | {"B": 2.5}) for config in configs) for configs in runs)
    assert warm < 1.2 < cold


def test_a_misleading_source_is_outgrown():
    assert best_times(budget=70, hints=[sampled(lambda config: 1 / bowl(config))]) < 1.05


def test_a_source_is_taken_in_as_it_grows():
    source, study = Hint("running"), make_study(MIXED, 30, "guided")
    study.strategy.hints = lambda: [source]

    def evaluate(config):
        if study.spent == 12:
            assert not study.strategy.learned_from
            source.results += sampled(bowl).results
        return timed(bowl(config))

    run([study], evaluate)
    assert list(study.strategy.learned_from) == [source]


def test_the_workloads_score_guides_it():
    score = Expression("-abs(A - 7) - abs(B - 2.5) - abs(M - 4) - abs(N - 2) + (MODE == 'z') + FAST")
    assert BEST in search(Space(MIXED.axes, score=score), budget=3)[0]


def test_it_descends_in_a_space_too_large_to_score():
    space = Space([Axis.of(f"P{n}", range(1, 11)) for n in range(9)], [Expression("P0 != P1")])

    def time_of(config):
        return 1.0 + sum((value - 1 - number) ** 2 for number, value in enumerate(config.values()))

    configs, _ = search(space, time_of, 90)
    assert all(config in space for config in configs)
    assert min(map(time_of, configs)) < min(map(time_of, search(space, time_of, 2000, strategy="random")[0]))


def test_a_thousand_trials_in_flight_still_gain_from_the_results():
    configs, _ = search(budget=2500, workers=1000)
    assert len({MIXED.key(config) for config in configs}) == 2500
    assert statistics.mean(map(bowl, configs[1200:])) < 0.75 * statistics.mean(map(bowl, configs[:1000]))


def test_it_resumes_where_stored_trials_point():
    study = make_study(MIXED, 8, "guided")
    stored = sampled(bowl).results
    for config, time_ms in stored:
        study.restore(config, Result(Status.OK, samples_ms=(time_ms,)), own=False)
    run([study], lambda config: timed(bowl(config)))
    assert min(bowl(trial.config) for trial in searched(study)) < min(time_ms for _, time_ms in stored)


@pytest.mark.parametrize("strategy", ["exhaustive", "guided"])
def test_patience_ends_a_search_whose_gains_are_not_real(strategy):
    study = make_study(line(500), None, strategy, patience=10)
    run([study], lambda config: timed(1 - config["V"] / 50_000))
    assert len(searched(study)) == 11
    assert study.winner


def test_a_real_gain_renews_patience():
    study = make_study(line(500), None, patience=10)
    run([study], lambda config: timed(1.0 if config["V"] < 8 else 0.5))
    assert len(searched(study)) == 19


def test_replay_scores_by_the_recorded_times():
    recording = Recording("r", ("V",), {(0,): None, (1,): 4.0, (2,): 2.0, (3,): 8.0})
    tried = replay_once(recording, STRATEGIES["exhaustive"], 0, 3, noise=0.5).tried
    assert recording.fractions(tried, 4) == [0, 0.5, 1, 1]


def share_of_the_optimum(recording, strategy):
    """Return how near a hundred trials come to the optimum's speed, on average."""
    runs = [replay_once(recording, STRATEGIES[strategy], seed, 100).tried for seed in range(3)]
    return statistics.mean(recording.fractions(tried, 100)[-1] for tried in runs)


def pretend_gpu_ms(width, height, tile_x, tile_y, staged):
    """Several choices must be right together: whole wavefronts, a tile that just fits the registers, and staging."""
    threads = width * height
    tile = tile_x * tile_y
    if staged and threads * tile > 4096:
        return None
    time_ms = 1 + abs(math.log2(threads / 128)) / 3 + math.log2(height) / 8
    time_ms *= 1 + 2 / tile_y + 0.5 / tile_x
    if width % 64:
        time_ms *= 1.5
    if tile > 8:
        time_ms *= 2
    if staged:
        time_ms *= 0.7 if tile > 4 else 1.2
    return time_ms


def test_it_finds_the_narrow_optimum_of_a_rugged_recorded_space():
    names = ("width", "height", "tile_x", "tile_y", "staged")
    jitter = random.Random(0)
    rows = []
    for key in itertools.product(range(16, 257, 16), (1, 2, 4, 8, 16), range(1, 7), range(1, 7), (False, True)):
        time_ms = pretend_gpu_ms(*key)
        if time_ms:
            time_ms *= jitter.uniform(1, 1.05)
        rows.append(dict(zip(names, key, strict=True), time_ms=time_ms))
    pq.write_table(pa.Table.from_pylist(rows), "rugged.parquet")
    recording = read_recording("rugged.parquet")
    near_optimum = [row for row in rows if row["time_ms"] and recording.optimum_ms / row["time_ms"] > 0.9]
    assert len(near_optimum) < len(rows) / 1000
    assert share_of_the_optimum(recording, "guided") > 0.9
    assert share_of_the_optimum(recording, "random") < 0.75


@pytest.mark.skipif(not GPU_SPACE.exists(), reason=f"an extra check, which needs ../shared/spaces/{GPU_SPACE.name}")
def test_it_finds_the_narrow_optimum_of_a_recorded_gpu_space():
    assert share_of_the_optimum(read_recording(GPU_SPACE), "guided") > 0.9


def build_time_of_a_search(build_ms, is_told):
    """`build_ms` gets a config and those before it."""
    total_ms = 0
    for seed in range(3):
        tried = []

        def evaluate(config, tried=tried):
            compile_ms = build_ms(config, tried)
            tried.append(config)
            wall_ms = compile_ms + 10 if is_told else None
            return Result(Status.OK, samples_ms=(bowl(config),), compile_ms=compile_ms, wall_ms=wall_ms)

        study = make_study(MIXED, 60, "guided", seed=seed)
        run([study], evaluate)
        assert bowl(study.winner.config) < 1.1
        total_ms += sum(trial.result.compile_ms for trial in searched(study))
    return total_ms


def test_it_prefers_configs_that_are_cheap_to_build():
    def build_ms(config, earlier):
        return 1000 if config["MODE"] in "xy" else 100

    assert build_time_of_a_search(build_ms, is_told=True) < 0.85 * build_time_of_a_search(build_ms, is_told=False)


def test_it_prefers_configs_that_share_a_build():
    def build_ms(config, earlier):
        is_built = any(other | {"A": 0} == config | {"A": 0} for other in earlier)
        return 0 if is_built else 1000

    assert build_time_of_a_search(build_ms, is_told=True) < 0.85 * build_time_of_a_search(build_ms, is_told=False)
