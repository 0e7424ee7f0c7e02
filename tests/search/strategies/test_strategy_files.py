from pathlib import Path

import pytest
from stores import by_size, pretend, write_tiled

import tunefleet
from tunefleet.storage.store import Store

STRATEGY = """
import tunefleet
with open("runs", "a") as runs:
    runs.write("{mark}")
class Mine(tunefleet.Strategy):
    def propose(self):
        return None
"""


@pytest.mark.slow
def test_a_strategy_file_is_run_once_for_all_of_a_jobs_studies(tmp_path):
    for mark, runs in (("a", "a"), ("b", "ab")):
        Path("mine.py").write_text(STRATEGY.format(mark=mark))
        job = pretend(write_tiled(tmp_path), by_size, {"n": [512, 1024]}, ("alpha", "beta"), strategy="mine.py:Mine")
        assert (job.state, Path("runs").read_text()) == ("finished", runs)


FAULTY = """
import ctypes, os, sys, time, tunefleet
class Mine(tunefleet.Strategy):
    def propose(self):
        return next(each for each in self.space if self.space.key(each) not in self.taken)
    def learn(self, config, status, time_ms):
        print("learning")
        self.lessons = getattr(self, "lessons", 0) + 1
        if self.lessons == 3:
            {fault}
"""


@pytest.mark.parametrize(
    ("name", "fault", "cause"),
    [
        ("mine.py", "ctypes.string_at(0)", r"mine.py:Mine: learn\(\) died of SIGSEGV"),
        ("mine.py", "time.sleep(600)", r"learn\(\) took more than 2 s"),
        ("mine.py", "sys.exit(0)", r"raised SystemExit at mine.py:10"),
        ("mine", "os._exit(0)", "exited with status 0"),
    ],
)
def test_a_strategy_that_dies_or_hangs_is_named_and_the_trials_are_kept(
    name, fault, cause, tmp_path, monkeypatch, capfd
):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("mine.py").write_text(FAULTY.format(fault=fault))
    with pytest.raises(tunefleet.InputError, match=cause):
        pretend(write_tiled(tmp_path), by_size, strategy=f"{name}:Mine", build_timeout_s=2)
    assert tunefleet.status().state == "failed"
    assert len(Store().rows("trials", phase="search")) >= 2
    printed = capfd.readouterr()
    assert "learning" in printed.err and not printed.out


def test_a_strategy_file_gets_the_hints(tmp_path):
    Path("mine.py").write_text("""if True:
        import tunefleet
        class Mine(tunefleet.Strategy):
            def propose(self):
                self.learned_from[hint := self.hints()[0]] = None
                return next((dict(each) for each, _ in hint.results if self.space.key(each) not in self.taken), None)
    """)
    pretend(path := write_tiled(tmp_path), by_size, budget=5)
    job = pretend(path, by_size, devices=("beta",), strategy="mine.py:Mine")
    assert job.studies[0].trials == 5 and "alpha" in job.studies[0].learned_from[0]["source"]


def test_a_strategy_that_cannot_be_found_starts_no_job(tmp_path):
    Path("mine.py").write_text(STRATEGY.format(mark="a"))
    with pytest.raises(tunefleet.InputError, match=r"named 'Mien'.*Mine"):
        pretend(write_tiled(tmp_path), by_size, strategy="mine.py:Mien")
    assert not Store().rows("jobs")
