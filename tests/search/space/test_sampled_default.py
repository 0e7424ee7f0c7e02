"""A sampled space has the default config that it would have had whole."""

from pathlib import Path

import pytest

import tunefleet
from tunefleet.core import limits
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.spaces import build_space, default_config

HEAD = """
kernel = { source = "k.c", function = "k" }
arguments = [{ name = "y", type = "float", shape = [1], access = "out" }]
[space]
"""
NAMES = [f"P{number}" for number in range(8)]
LINKED = f'constraints = ["{" + ".join(NAMES)} >= 15"]\n' + "".join(f"parameters.{n} = [1, 2, 3, 4]\n" for n in NAMES)
BLOCKED = """
parameters.V = [1, 2, 4]
blocking.shape = { n = 96, m = 240, k = 64 }
blocking.simd = 8
blocking.schemes = ["l:[k],T:[m,n],i:[m,n,k]", "l:[m],T:[n],i:[m,n]"]
"""


def default_of(text):
    Path("k.c").write_text("void k(float *y) { y[0] = 1; }")
    Path("k.toml").write_text(HEAD + text)
    instance = Instance(tunefleet.load_workload("k.toml"), {})
    space = build_space(instance)
    return space, *default_config(instance, space)


@pytest.mark.parametrize(
    "text",
    [
        LINKED,
        LINKED + "default.P7 = 2",
        LINKED + 'requires = ["P6 + P7 < 4"]',
        LINKED + 'requires = ["P0 > P7"]\ndefault.P5 = 1',
        LINKED + 'requires = ["P0 > 9"]',
        BLOCKED,
        BLOCKED + 'constraints = ["ITER_M * ITER_N * V > 700", "LOOP_K > 1"]',
        BLOCKED + 'requires = ["GROUP_M * GROUP_N >= 8"]',
        BLOCKED + "default = { ITER_M = 30, GROUP_N = 4, V = 2 }",
        BLOCKED + "default = { SIMD = 8, LOOP_M = 2, ITER_K = 1 }",
        BLOCKED + "default.ITER_M = 7",
    ],
)
def test_sampling_does_not_change_the_default(text, monkeypatch):
    whole, *expected = default_of(text)
    monkeypatch.setattr(limits, "ENUMERATED_BLOCKINGS", 20)
    monkeypatch.setattr("tunefleet.search.blocking.enumeration._SAMPLED_BLOCKINGS", 20)
    monkeypatch.setattr(limits, "ENUMERATED_ROWS", 500)
    monkeypatch.setattr("tunefleet.search.space.allowance._MOST_SAMPLED_ROWS", 100)
    sampled, *found = default_of(text)
    assert whole.exact and not sampled.exact
    assert found == expected
    assert found[0] in sampled and sampled[0] == whole[0]
