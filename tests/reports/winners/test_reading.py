"""A winners file comes back as it was written, and any other gives our own error."""

import contextlib
import json
from pathlib import Path

import pytest
from commands import tune_here
from hypothesis import given, settings
from hypothesis import strategies as st
from mangling import mangled_json
from stores import pretend_machine, write_tiled

import tunefleet
from tunefleet.core import limits
from tunefleet.reports.winners.entries import Define, Entry, ShippedArray, ShippedLaunch, Winners
from tunefleet.reports.winners.file import read_winners, winners_bytes

FILE = "tiled.winners.json"
TEXT = Path(__file__).with_name("version-1.winners.json").read_text()

WORDS = st.text('aé😀" \\\n0', max_size=4)
VALUES = st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | WORDS
SIZES = st.integers(0, 2**40) | WORDS
LAUNCHES = st.builds(
    ShippedLaunch,
    function=WORDS,
    threads=st.lists(SIZES, max_size=3),
    timed=st.booleans(),
    repeat=SIZES,
    values=st.dictionaries(WORDS, WORDS, max_size=1),
)
ENTRIES = st.builds(
    Entry,
    device_class=st.just("alpha"),
    cache=st.sampled_from(["warm", "cold"]),
    problem=st.fixed_dictionaries({"n": VALUES}),
    config=st.fixed_dictionaries({"A": VALUES}),
    files_hash=WORDS,
    launches=st.lists(LAUNCHES, max_size=2),
    won=st.booleans(),
    defines=st.lists(st.builds(Define, name=st.just("B"), text=WORDS), max_size=1),
    flags=st.lists(WORDS, max_size=2),
    arrays=st.dictionaries(WORDS, st.builds(ShippedArray, type=WORDS, shape=st.lists(SIZES, max_size=2)), max_size=1),
)


def with_launch(**keys):
    document = json.loads(TEXT)
    document["entries"][1]["launches"][0] |= keys
    Path(FILE).write_text(json.dumps(document))


def test_what_is_written_is_read_again():
    devices = {"alpha": {"kind": "cpu", "name": "alpha", "features": ["avx"]}}

    @settings(max_examples=50)
    @given(ENTRIES)
    def check(entry):
        winners = Winners(
            workload="w", language="c", problem={"n": 1}, order=["n", "A"], devices=devices, entries=[entry]
        )
        Path(FILE).write_bytes(winners_bytes(winners))
        assert repr(read_winners(FILE).entries[0].config) == repr(entry.config)
        assert read_winners(FILE) == winners

    check()


def test_a_mangled_file_gives_an_answer_or_our_own_error(tmp_path):
    workload = tunefleet.load_workload(write_tiled(tmp_path))
    with_launch(repeat="n // 500", values={"n": "i * n"}, defines=[{"name": "A", "text": "1"}], swap=["y", "y"])
    uses = [
        lambda: tunefleet.best(problem={"n": 2000}, store=FILE, device="alpha").as_json(),
        lambda: tunefleet.best(workload, store=FILE, device="alpha", verify=False).as_json(),
        lambda: tunefleet.export(format="header", store=FILE),
        lambda: compile(tunefleet.export(format="python", store=FILE), "choose.py", "exec"),
        lambda: tunefleet.merge(FILE, store=FILE),
    ]

    @settings(max_examples=150)
    @given(mangled_json(Path(FILE).read_text()))
    def check(text):
        Path(FILE).write_text(text)
        for use in uses:
            with contextlib.suppress(tunefleet.TuneError):
                assert use()

    with pretend_machine("alpha"):
        check()


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"repeat": 10**12, "values": {"n": "i"}}, "at most 100,000 launches"),
        ({"threads": [-8]}, "-8 is not a whole number from 1 up"),
        ({"local": [0]}, "0 is not a whole number from 1 up"),
        ({"local": [8, 8]}, "as many `local` sizes as `threads`"),
        ({"command": {"run": ["a"]}}, "'build' is missing"),
    ],
)
def test_a_launch_that_cannot_be_is_refused(keys, cause):
    with_launch(**keys)
    assert cause in tune_here("best", "--store", FILE, "--device", "alpha", code=2).stderr


def test_a_file_past_the_limit_is_refused():
    with open(FILE, "wb") as file:
        file.truncate(limits.RESULTS_FILE_BYTES + 1)
    with pytest.raises(tunefleet.InputError, match="limit of 256 MiB"):
        read_winners(FILE)


def test_merge_takes_its_file_from_the_environment_and_no_empty_one_of_another_version(monkeypatch):
    Path("a.json").write_text(TEXT)
    monkeypatch.setenv("TUNE_STORE", FILE)
    assert tunefleet.merge("a.json").winners == 2
    Path("b.json").write_text(json.dumps(json.loads(TEXT) | {"entries": [], "order": ["n", "WIDTH"]}))
    with pytest.raises(tunefleet.InputError, match="different versions"):
        tunefleet.merge("b.json")
    assert Path(FILE).read_text() == TEXT
