"""The fixed values are the output of oneDNN v3.12 (Intel and the UXL Foundation, Apache-2.0)."""

import contextlib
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

ALL, RULES = {"iter", "thread_group", "loop"}, TileRules()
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


@given(st.lists(st.sampled_from(["l:[a]", "T:[a,b]", "i:[b]", "ls:[b],i:[#a]", "T:[b],li:[a]"]), min_size=1), st.data())
def test_candidates_are_sorted_and_distinct(schemes, data):
    shape = {name: data.draw(st.integers(1, 30)) for name in "ab"}
    merged = [each.blocking for each in Generator.enumerate(shape, 4, schemes)]
    assert merged == sorted({each.blocking for scheme in schemes for each in Generator.enumerate(shape, 4, [scheme])})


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
