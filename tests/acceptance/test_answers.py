"""Holds the stand-in to the committed answers of a driver."""

import json
import subprocess
import sys
from pathlib import Path

import gpus
import pytest

FOLDER = Path(__file__).parent
COMMITTED = json.loads((FOLDER / "answers.json").read_text())


def ask(*options):
    return subprocess.run([sys.executable, FOLDER / "ask.py", "given.json", *options], capture_output=True, text=True)


@pytest.mark.slow
def test_the_driver_gives_the_committed_answers(cuda):
    done = ask()
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(Path("given.json").read_text())["answers"].keys() == COMMITTED["answers"].keys()


@gpus.needs_standin
def test_an_answer_that_differs_is_marked_and_the_stand_ins_measurements_are_left_out(cuda):
    planted = COMMITTED["answers"]["results"] | {"bytes of a constant float": 8}
    Path("planted.json").write_text(json.dumps({"source": "planted", "answers": {"results": planted}}))
    done = ask("--only=results", "--against=planted.json")
    assert done.returncode == 1
    assert "DIFFERS  bytes of a constant float: 4, and not 8" in done.stdout
    given = json.loads(Path("given.json").read_text())
    assert "unchecked on hardware" in given["source"]
    assert given["notes"] == {}


def test_no_committed_answer_denies_what_tunefleet_needs():
    denied = [name for answers in COMMITTED["answers"].values() for name, answer in answers.items() if answer is False]
    assert denied == []
