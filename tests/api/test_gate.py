from pathlib import Path

import numpy as np
import pytest
from commands import tune_here, tune_here_json
from repositories import commit, git

import tunefleet
from tunefleet.search.ranking.duel import slowdown_of, verdict_of
from tunefleet.workloads.readers.revision import NotThenError, workload_at

_KERNEL = """#include "../common/rounds.h"
void twice(int n, const float *x, float *y) {
    for (volatile int round = 0; round < ROUNDS; round++)
        for (int i = 0; i < n; i++) y[i] = 2 * x[i];
}
"""
_WORKLOAD = """
kernel = { source = "twice.c", function = "twice" }
problem.n = 1000
space.parameters.V = [1]
check.reference = "reference.py:twice"
arguments = [
    { name = "n", type = "int", value = "n" },
    { name = "x", type = "float", shape = ["n"] },
    { name = "y", type = "float", shape = ["n"], access = "out" },
]
"""
WORKLOAD = "k/twice.toml"


def write(rounds=20, kernel=_KERNEL):
    for folder in ("k", "common"):
        Path(folder).mkdir(exist_ok=True)
    Path("common/rounds.h").write_text(f"#define ROUNDS {rounds}\n")
    Path("k/twice.c").write_text(kernel)
    Path("k/reference.py").write_text("def twice(x): return 2 * x\n")
    Path(WORKLOAD).write_text(_WORKLOAD)


def test_a_revision_gives_its_own_files_and_the_untracked_ones_of_today():
    write()
    old_hash = tunefleet.load_workload(WORKLOAD).source_hash
    commit("common", "k/twice.c", WORKLOAD)
    write(rounds=21)
    commit("common")
    now = tunefleet.load_workload(WORKLOAD)
    assert workload_at(now, "HEAD~1", "").source_hash == old_hash != workload_at(now, "main", "").source_hash
    for revision in ("nowhere", "--output=x"):
        with pytest.raises(tunefleet.InputError, match="neither a file nor a revision"):
            workload_at(now, revision, "")


def test_a_moved_workload_is_followed_and_a_new_one_has_no_old_self():
    write()
    old_hash = tunefleet.load_workload(WORKLOAD).source_hash
    commit("common")
    commit("k/twice.c", WORKLOAD)
    git("mv", "k", "moved")
    write(rounds=21)
    now = tunefleet.load_workload("moved/twice.toml")
    assert workload_at(now, "HEAD", "").source_hash == old_hash != now.source_hash
    with pytest.raises(NotThenError):
        workload_at(now, "HEAD~1", "")


@pytest.mark.parametrize(("ratio", "verdict"), [(1.0, "ok"), (1.10, "slower")])
def test_slow_spells_and_lucky_buffers_fool_it_in_neither_direction(ratio, verdict):
    random = np.random.default_rng(0)
    for _ in range(20):
        sessions = []
        for _ in range(12):
            spells = random.choice([1, 1.8, 3], (40, 1))
            bursts = np.where(random.random((40, 2)) < 0.2, random.uniform(1, 4, (40, 2)), 1)
            placement = random.normal(1, 0.015, 2)
            sessions.append((spells * bursts * placement * [1, ratio]).tolist())
        assert verdict_of(slowdown_of(sessions), 0.05) == verdict


@pytest.mark.slow
def test_it_passes_the_same_code_and_fails_wrong_code_and_a_file_for_another_device():
    write()
    tunefleet.submit(WORKLOAD, ray=False, workers=1)
    tunefleet.export(WORKLOAD, "twice.winners.json")
    commit("common", "k", "twice.winners.json")
    gate = [
        "gate",
        WORKLOAD,
        "--winners",
        "twice.winners.json",
        "--against",
        "HEAD",
        "--time",
        "1",
        "--threshold",
        "50%",
    ]

    (same,) = tune_here_json(*gate)["configs"]
    assert same["verdict"] != "slower" and not same["stale"] and same["low"] <= same["ratio"] <= same["high"]

    write(kernel=_KERNEL.replace("i < n;", "i < n / 2 * 2;"))
    (wrong,) = tune_here_json(*gate, code=1)["configs"]
    assert wrong["verdict"] == "wrong" and "with n=1:" in wrong["message"]
    git("checkout", "k")
    assert tunefleet.best(WORKLOAD, store="twice.winners.json").exact

    Path(WORKLOAD).write_text(_WORKLOAD.replace('function = "twice"', 'function = "twice", defines.N = "n"'))
    (outdated,) = tune_here_json(*gate, code=1)["configs"]
    assert outdated["verdict"] == "wrong" and "other defines" in outdated["message"]

    write(rounds=21)
    checked = tunefleet.best(WORKLOAD, store="twice.winners.json")
    assert checked.stale and checked.verified and not checked.exact

    file = Path("twice.winners.json")
    file.write_text(file.read_text().replace("| 1 core |", "| 1 core | 0"))
    assert "no winner for this machine" in tune_here(*gate, code=1).stderr


@pytest.mark.slow
def test_outputs_are_given_right_or_wrong():
    write()
    right = tunefleet.run(WORKLOAD, {"V": np.int64(1)}, {"n": 7})["y"]
    write(kernel=_KERNEL.replace("2 * x", "4 * x"))
    tune_here("check", WORKLOAD, "--problem", "n=7", "--save", "out.npz", code=1)
    assert right.shape == (7,) and right.any() and np.array_equal(np.load("out.npz")["y"], 2 * right)
    write(kernel=_KERNEL.replace("i < n", "i <= n"))
    with pytest.raises(tunefleet.TuneError, match="memory_error"):
        tunefleet.run(WORKLOAD)


def test_a_config_to_run_is_a_mapping():
    with pytest.raises(tunefleet.InputError, match="unlike a str"):
        tunefleet.run(WORKLOAD, "V=1")


@pytest.mark.slow
def test_each_problem_is_gated_with_its_own_data_file():
    write()
    for name, size in {"a": 50, "b": 70}.items():
        np.save(f"k/{name}.npy", np.arange(size, dtype=np.float32))
    text = _WORKLOAD.replace("problem.n = 1000", 'problem.data = "a"').replace('value = "n"', 'value = "x.size"')
    text = text.replace('shape = ["n"] }', 'fill = "{data}.npy" }').replace('["n"]', '["x.size"]')
    Path(WORKLOAD).write_text(text)
    tunefleet.submit(WORKLOAD, {"data": ["a", "b"]}, ray=False, workers=1)
    tunefleet.export(WORKLOAD, "twice.winners.json")
    gated = tunefleet.gate(WORKLOAD, "twice.winners.json").configs
    assert [(each.problem["data"], each.verdict, each.stale) for each in gated] == [
        ("a", "ok", False),
        ("b", "ok", False),
    ]


def test_a_session_that_is_far_off_does_not_hide_a_slowdown():
    sessions = [[[1.0, new_ms]] for new_ms in (0.5, 1.09, 1.1, 1.1, 1.1, 1.11, 1.11, 1.12)]
    assert verdict_of(slowdown_of(sessions), 0.05) == "slower"
