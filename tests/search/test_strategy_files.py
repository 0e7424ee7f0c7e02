from pathlib import Path

from stores import by_size, pretend, write_tiled

STRATEGY = """
import tunefleet
with open("runs", "a") as runs:
    runs.write("{mark}")
class Mine(tunefleet.Strategy):
    def propose(self):
        return None
"""


def test_a_strategy_file_is_run_once_until_it_is_edited(tmp_path):
    for mark, runs in (("a", "a"), ("b", "ab")):
        Path("mine.py").write_text(STRATEGY.format(mark=mark))
        job = pretend(write_tiled(tmp_path), by_size, {"n": [512, 1024]}, ("alpha", "beta"), strategy="mine.py:Mine")
        assert (job.state, Path("runs").read_text()) == ("finished", runs)
