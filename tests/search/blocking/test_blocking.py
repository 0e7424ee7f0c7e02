"""Blockings. The tables are worked out by hand from the rules in docs/blockings.md.

The values in `test_onednn_values` are the output of oneDNN v3.12 (Intel and the UXL Foundation, Apache-2.0).
"""

import contextlib
import functools
import itertools
from dataclasses import replace

import numpy as np
import pytest
from golden import cases
from hypothesis import given
from hypothesis import strategies as st

from tunefleet import Blocking, Candidate, Generator, InputError, Tile
from tunefleet.core.results import Status
from tunefleet.search.blocking.enumeration import Enumeration, slots_of
from tunefleet.search.blocking.rules import TileRules, iter_blocks, level_tiles, loop_blocks, thread_group_blocks
from tunefleet.search.blocking.schemes import Check, Scheme
from tunefleet.search.blocking.tiles import LETTERS, parameter_name
from tunefleet.search.expressions.parse import Expression
from tunefleet.search.space.axes import Axis
from tunefleet.search.space.space import Space
from tunefleet.search.strategies.nearest import Nearest
from tunefleet.search.strategies.ordered import shuffled

ALL = {"iter", "thread_group", "loop"}
RULES = TileRules()
GEMM = "ls:[k],T:[m,n],i:[m,n,k]"


def test_onednn_values():
    assert iter_blocks(24, ALL, RULES) == [6, 8, 12, 24, 16, 32]
    assert iter_blocks(17, ALL, RULES) == [17, 8]
    assert [thread_group_blocks(size, ALL, RULES) for size in (5, 6)] == [[1, 2], [1, 2, 4, 8]]
    assert loop_blocks(67, 1, ALL, RULES) == [1, 4, 16, 67]
    assert loop_blocks(1369, 1, ALL, RULES) == [1, 4, 37, 64, 256, 1369]
    twin = Candidate.parse("simd=16 l=k4 T=n4m2 i=m8n16k16 bufs=0")
    assert twin.csv == "16,k4,m2n4,k16m8n16,0"
    assert twin.display == 'cfg="simd=16 l=k4 T=m2n4 i=k16m8n16 s=x0 p=x0"'
    assert twin.blocking.efficiency({"m": 100, "n": 64, "k": 60}) == pytest.approx(0.8370536)
    generator = Generator.enumerate({"m": 16, "n": 16, "k": 16}, 8, [GEMM])
    assert (len(generator), generator[4].text) == (18, "simd=8 l=k1 T=m1n2 i=k16m8n8")
    three = Generator(Candidate.parse(f"simd=8 i={tile}") for tile in ("m8n8k16", "m32n16k16", "n64k16"))
    assert [three.distances(0), three.distances(2)] == [[0, 2, 3], [3, 3, 0]]


@pytest.mark.parametrize(
    ("size", "rules", "blocks"),
    [
        (64, {}, [8, 16, 32, 64]),
        (100, {}, [10, 20, 25, 50, 8, 16, 32, 64]),
        (67, {}, [8, 16]),  # 32 would be filled to 70%.
        (4, {}, [4, 8]),  # No power of two is filled better than 8.
        (1, {}, [1, 8]),
        (12, {"min_iter": 1}, [1, 2, 3, 4, 6, 12, 8, 16]),  # 8 and 16 are filled to just 75%.
        (100, {"max_iter": 20}, [10, 20, 8, 16]),
        (100, {"min_pow2_iter": 32}, [10, 20, 25, 50, 32, 64]),
        (48, {"iter_unit": 16}, [16, 32, 64]),
        (16, {"extra_iter": (6, 8)}, [8, 16, 6]),
        (7, {"max_iter": 4}, []),
    ],
)
def test_iteration_blocks(size, rules, blocks):
    assert iter_blocks(size, ALL, TileRules(**rules)) == blocks


@pytest.mark.parametrize(
    ("size", "most", "blocks"),
    [(1, 16, [1]), (3, 16, [1, 2, 4]), (9, 16, [1, 2, 4]), (64, 16, [1, 2, 4, 8, 16]), (64, 5, [1, 2, 4])],
)
def test_thread_group_blocks(size, most, blocks):
    assert thread_group_blocks(size, ALL, TileRules(max_thread_group=most)) == blocks


@pytest.mark.parametrize(
    ("size", "flags", "blocks"),
    [
        (12, {"loop"}, [1, 2, 3, 4, 6, 12]),
        (17, {"loop"}, [1, 17]),
        (257, {"loop"}, [1, 4, 16, 64, 257]),  # Its divisors are fewer than the powers of four below it.
        (12, {"loop", "span"}, [12]),
        (12, {"loop", "unroll"}, [4]),  # Four steps of 6 make a multiple of 8.
    ],
)
def test_loop_blocks(size, flags, blocks):
    assert loop_blocks(size, 6, flags, TileRules(unroll_unit=8)) == blocks


@pytest.mark.parametrize(
    ("flags", "tiles"),
    [
        (ALL, [(1, 1, 8), (2, 1, 8), (1, 2, 8), (1, 1, 16)]),
        ({"iter", "loop", "span"}, [(2, 1, 8), (1, 1, 16)]),
        ({"thread_group"}, [(1, 1, 1), (1, 2, 1), (1, 4, 1), (1, 8, 1), (1, 16, 1)]),
        (set(), [(1, 1, 1)]),
    ],
)
def test_each_level_blocks_what_the_one_within_has_left(flags, tiles):
    assert level_tiles(16, flags, RULES) == tiles


@pytest.mark.parametrize(
    ("text", "efficiency"),
    [("", 1), ("i=m10n3", 1), ("i=m8", 30 / 32), ("l=m2 T=m2 i=m5", 30 / 40), ("T=n4 i=m4k7", 30 / 32 * 6 / 8)],
)
def test_efficiency_is_the_share_that_is_not_padding(text, efficiency):
    assert Candidate.parse(text, simd=8).blocking.efficiency({"m": 30, "n": 6}) == pytest.approx(efficiency)


@pytest.mark.parametrize(
    ("typed", "text", "csv", "display"),
    [
        ("simd=4", "simd=4 l=x T=x i=x", "4,x,x,x,-1", 'cfg="simd=4 l=x T=x i=x"'),
        ("i=n2m3 simd=4 l=k1", "simd=4 l=k1 T=x i=m3n2", "4,k1,x,m3n2,-1", 'cfg="simd=4 l=k1 T=x i=m3n2"'),
        ("simd=4 T=oc2 bufs=0", "simd=4 l=x T=oc2 i=x bufs=0", "4,x,oc2,x,0", 'cfg="simd=4 l=x T=oc2 i=x s=x0 p=x0"'),
        ("bufs=2 simd=4", "simd=4 l=x T=x i=x bufs=2", "4,x,x,x,2", 'cfg="simd=4 l=x T=x i=x"'),
    ],
)
def test_forms(typed, text, csv, display):
    candidate = Candidate.parse(typed)
    assert (candidate.text, candidate.csv, candidate.display) == (text, csv, display)


def enumerate_square(schemes, checks=(), tune_level=0):
    """Each dimension has the iteration blocks 8 and 16, and the first of them leaves two for the other levels."""
    return Enumeration({"m": 16, "n": 16}, 4, schemes, checks, tune_level)


def tiles_of(enumeration):
    return [candidate.text.removeprefix("simd=4 ") for candidate in enumeration.candidates()]


def test_schemes_are_merged_by_loop_then_thread_group_then_iteration_tile():
    enumeration = enumerate_square([Scheme.parse(text) for text in ("ls:[n],i:[n]", "T:[m],i:[m]", "i:[n]", "i:[n]")])
    assert tiles_of(enumeration) == [
        "l=x T=x i=n8",
        "l=x T=x i=n16",
        "l=x T=m1 i=m8",
        "l=x T=m1 i=m16",
        "l=x T=m2 i=m8",
        "l=n1 T=x i=n16",
        "l=n2 T=x i=n8",
    ]
    assert [outcome.unchecked for outcome in enumeration.outcomes] == [2, 3, 2, 2]


@pytest.mark.parametrize(
    ("checks", "relaxations", "tiles"),
    [
        ([("ITER_M * ITER_N <= 128", False)], 0, ["m8n8", "m8n16", "m16n8"]),
        ([("ITER_M < 8", True), ("ITER_N > 8", True)], 1, ["m8n16", "m16n16"]),
        ([("ITER_N > 8", True), ("ITER_M < 8", True), ("ITER_M > 8", False)], 2, ["m16n8", "m16n16"]),
        ([("ITER_M < 8", False), ("ITER_N > 8", True)], 1, []),
    ],
)
def test_optional_checks_are_dropped_earliest_first_until_a_blocking_passes(checks, relaxations, tiles):
    parsed = [Check(Expression(text), optional) for text, optional in checks]
    enumeration = enumerate_square([Scheme.parse("i:[m,n]")], parsed)
    (outcome,) = enumeration.outcomes
    assert tiles_of(enumeration) == [f"l=x T=x i={tile}" for tile in tiles]
    assert (outcome.unchecked, outcome.relaxations, outcome.passed) == (4, relaxations, len(tiles))
    assert bool(outcome.why_none) == (not tiles)


def test_a_higher_tune_level_adds_unsuitable_schemes_and_twins():
    only_eight = {"m": TileRules(max_iter=8), "n": TileRules(max_iter=8)}
    suitable = replace(Scheme.parse("i:[m]"), rules=only_eight)
    unsuitable = replace(Scheme.parse("i:[n]"), rules=only_eight, suitable=False)
    assert tiles_of(enumerate_square([suitable, unsuitable])) == ["l=x T=x i=m8"]
    assert tiles_of(enumerate_square([suitable, unsuitable], tune_level=1)) == [
        "l=x T=x i=m8",
        "l=x T=x i=m8 bufs=0",
        "l=x T=x i=n8",
        "l=x T=x i=n8 bufs=0",
    ]


def test_distance_counts_places_among_the_sizes_that_occur():
    # The iteration blocks of m rank as 1, 4, 6, 64. A block that is left out is a 1, and a twin is no distance away.
    texts = ["i=m4", "i=m4 bufs=0", "i=m64", "T=m2 i=m6", "l=k1"]
    generator = Generator(Candidate.parse(text, simd=8) for text in texts)
    assert [generator.distances(origin) for origin in range(len(texts))] == [
        [0, 0, 2, 2, 1],
        [0, 0, 2, 2, 1],
        [2, 2, 0, 2, 3],
        [2, 2, 2, 0, 3],
        [1, 1, 3, 3, 0],
    ]


def nearest_after(times_ms):
    """Return the strategy on the blocks 1 to 20, once it has been told these times."""
    space = Space([Axis.from_table(["ITER_M"], np.arange(1, 21)[:, None], 1)])
    strategy = Nearest(space, 0)
    for block, time_ms in times_ms.items():
        strategy.tell({"ITER_M": block}, Status.OK, time_ms)
    return strategy


def test_from_eight_results_on_the_nearest_to_any_of_the_best_five_comes_first():
    strategy = nearest_after({1: 9, 3: 1, 4: 2, 5: 3, 10: 8, 15: 4, 16: 5, 20: 6})
    by_distance = [[2, 6, 14, 17], [7, 13, 18], [8, 12, 19], [9, 11]]
    assert [config["ITER_M"] for config in strategy.ask(100)] == list(itertools.chain(*by_distance))


def test_with_seven_results_the_order_is_still_shuffled():
    times_ms = {1: 9, 3: 1, 4: 2, 5: 3, 10: 8, 15: 4, 16: 5}
    strategy = nearest_after(times_ms)
    assert strategy.ask(100) == [config for config in shuffled(strategy.space, 0) if config["ITER_M"] not in times_ms]


@pytest.mark.parametrize("case", cases("blocking", "dimension"))
def test_golden_dimension(case):
    size, flags, rules = case["size"], case["flags"], TileRules(**case["rules"])
    assert iter_blocks(size, flags, rules) == case["iter_blocks"]
    assert thread_group_blocks(size, flags, rules) == case["thread_group_blocks"]
    assert loop_blocks(size, case["iter_block_for_loop_query"], flags, rules) == case["loop_blocks"]
    tiles = [zip(LETTERS.items(), tile, strict=True) for tile in level_tiles(size, flags, rules)]
    texts = ["".join(f"{letter}{block}" for (level, letter), block in tile if level in flags) or "x" for tile in tiles]
    assert texts == case["level_tiles"]


@pytest.mark.parametrize("case", cases("blocking", "efficiency"))
def test_golden_efficiency_and_forms(case):
    candidate = Candidate.parse(case["input_text"])
    assert candidate.blocking.efficiency(case["shape"]) == pytest.approx(case["efficiency"], rel=1e-6)
    forms = [candidate.blocking.text, candidate.blocking.csv, candidate.text, candidate.csv, candidate.display]
    assert forms == [case[key] for key in ("text", "csv", "candidate_text", "candidate_csv", "candidate_display")]


@pytest.mark.parametrize("case", cases("blocking", "enumeration"))
def test_golden_enumeration(case):
    rules = {name: TileRules(**each) for name, each in case["rules_by_dim"].items()}
    schemes, checks = [replace(Scheme.parse(text), rules=rules) for text in case["schemes"]], []
    for check in case["checks"]:
        product = " * ".join(parameter_name(check["level"], name) for name in check["dims"])
        checks.append(Check(Expression(f"{product} <= {check['max_product']}"), check["optional"]))
    enumeration = Enumeration(case["shape"], case["simd"], schemes, checks, case["tune_level"])
    assert [each.text for each in enumeration.candidates()] == case["candidates_in_id_order"]
    assert [each.unchecked for each in enumeration.outcomes] == case["unchecked_count_per_scheme"]
    assert [each.relaxations for each in enumeration.outcomes] == case["relaxations_per_scheme"]


@pytest.mark.parametrize("case", cases("blocking", "distance"))
def test_golden_distance(case):
    generator = Generator(map(Candidate.parse, case["blockings"]))
    assert [generator.distances(origin) for origin in range(len(generator))] == case["distance_matrix"]


@pytest.mark.parametrize("case", cases("blocking", "tune_step"))
def test_golden_tune_step(case):
    blockings = [Candidate.parse(text).blocking for text in case["blockings"]]
    slots = slots_of([], blockings, "mnk")
    table = np.array([[each.tiles[level].get(name) for level, name in slots] for each in blockings])
    space = Space([Axis.from_table([parameter_name(*slot) for slot in slots], table, 1)])
    strategy, best = Nearest(space, 0), {}
    strategy._shuffled = (space[number] for number in case["queue_ids"])
    for number, nanoseconds in case["reports_id_nsec"]:
        best[number] = min(nanoseconds, best.get(number, nanoseconds))
    for number, nanoseconds in best.items():
        strategy.tell(space[number], Status.OK, nanoseconds)
    assert strategy._results == case["reported_count"]
    assert [point[0] for _, point in strategy._leaders] == case["best_five_ids"]
    assert strategy._leaders[0] == (case["best_nsec"], [case["best_id"]])
    # Blockings that differ only in an explicit 1 are one config, which is tried once.
    tried = [space[number] for number in best]
    assert strategy.ask(1000) == [space[number] for number in case["untried_ids_after"] if space[number] not in tried]


def test_simd_and_an_explicit_one_are_part_of_the_identity():
    assert len({Blocking(8), Blocking(16), Blocking(8, Tile.parse("k1"))}) == 3
    assert Tile() < Tile.parse("k2") < Tile.parse("k2m1") < Tile.parse("k10") < Tile.parse("m1")


def test_loop_bands_are_exact_past_32_bits():
    prime = 2**32 + 15
    assert loop_blocks(prime, 1, ALL, RULES) == [*(4**exponent for exponent in range(16)), prime]


@functools.cache
def blockings_of(a, b, *schemes):
    return [candidate.blocking for candidate in Generator.enumerate({"a": a, "b": b}, 4, schemes)]


SCHEMES = st.sampled_from(["l:[a]", "T:[a,b]", "i:[b]", "ls:[b],i:[#a]", "T:[b],li:[a]"])


@given(st.lists(SCHEMES, min_size=1, max_size=6), st.integers(1, 30), st.integers(1, 30))
def test_candidates_are_sorted_and_distinct(schemes, a, b):
    one_by_one = {blocking for scheme in schemes for blocking in blockings_of(a, b, scheme)}
    assert blockings_of(a, b, *schemes) == sorted(one_by_one)


def test_ids_survive_shuffling_sorting_and_removal():
    generator = Generator.enumerate({"m": 16, "n": 16, "k": 16}, 8, [GEMM], tune_level=1)
    by_id = list(generator)
    assert [each.bufs for each in by_id[:4]] == [-1, 0, -1, 0]
    generator.shuffle(3)
    assert list(generator) != by_id == sorted(generator, key=lambda each: each.id)
    generator.remove(lambda each: each.bufs == 0)
    first = generator.advance()
    generator.sort(lambda each: 0, start=generator.cursor)
    assert list(generator) == [first, *(each for each in by_id[::2] if each != first)]
    generator.remove(lambda each: each == first)
    assert (generator.cursor, generator.exhausted) == (0, False)
    assert generator.sample(3, seed=1) == generator.sample(5, seed=1)[:3]
    assert [each.id for each in generator.only(4)] == [0]
    assert list(generator.led_by(replace(generator[5], id=99))) == [generator[5], *generator[:5], *generator[6:]]


@pytest.mark.parametrize("text", ["", "q:[m]", "i:[]", "i:[m,]", "T:[#m]", "i:[m2]", "i:[z]", "i:[m]T:[m]", "i:m"])
def test_bad_schemes_are_refused(text):
    with pytest.raises(InputError, match="scheme"):
        Generator.enumerate({"m": 8}, 8, [text])


@pytest.mark.parametrize("text", ["simd=8 i=m8n", "simd=8 i=m8m4", "simd=0", "i=m8", "simd=8 i=m0", "simd=8 q=m1"])
def test_bad_blocking_text_is_refused(text):
    with pytest.raises(InputError):
        Candidate.parse(text)


@given(st.text("simd=lTbufkx0189- ", max_size=30))
def test_blocking_text_is_refused_or_round_trips(text):
    with contextlib.suppress(InputError):
        candidate = Candidate.parse(text, simd=4)
        assert Candidate.parse(candidate.text) == candidate
