import subprocess
import sys
import threading
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import replace

import pytest
from simulated import line, make_study, run, searched, timed

from tunefleet.search.scheduling.balance import balance211
from tunefleet.search.scheduling.coordinator import Coordinator
from tunefleet.search.simulation import SimulatedPool
from tunefleet.search.wall_clock import BuildingPool, WallClock


class HeldThread(Executor):
    """Runs what it is given only when told to."""

    def __init__(self):
        self.held = []

    def submit(self, function, *arguments):
        future = Future()
        self.held.append(lambda: future.set_result(function(*arguments)))
        return future

    def release(self):
        while self.held:
            self.held.pop()()


def quick(config):
    return timed(1.0 + abs(config["V"] - 70), wall_ms=1)


@pytest.mark.parametrize("budget", [50, None])
def test_a_batch_is_split_by_balance211(budget):
    thread = HeldThread()
    study = make_study(line(100), budget, "guided", thread=thread)
    study.default = None
    for worker in "abc":
        study.shards.join(worker)
    assert study.lease("a", appetite=2) == []
    thread.release()
    study.collect_proposals()
    batch = make_study(line(100), budget, "guided").strategy.ask(8 if budget else 6)
    for number, worker in enumerate("abc"):
        assert study.shards.lease(worker, 9) == [batch[index] for index in balance211(len(batch), 3, number)]


def test_leases_go_on_while_the_model_works():
    thread = HeldThread()
    study = make_study(line(2000), 500, "guided", thread=thread)
    coordinator = Coordinator(SimulatedPool(8, lambda _, config: quick(config)), [study])
    while study.spent < 100 or not thread.held:
        thread.release()
        coordinator.step()
    leased_before = study.spent + study.in_flight
    for _ in range(100):
        coordinator.step()
    assert study.spent >= leased_before + 8
    assert not study.searched


@pytest.mark.parametrize(("budget", "trials"), [(61, 61), (None, 150)])
def test_the_model_works_in_its_own_thread_and_the_budget_is_exact(budget, trials):
    askers = set()
    with ThreadPoolExecutor(1) as thread:
        study = make_study(line(150), budget, "guided", thread=thread)
        study.strategy.hints = lambda: askers.add(threading.current_thread()) or ()
        run([study], quick, workers=5, appetite=3, meddle=lambda pool, coordinator: thread.submit(int).result())
    assert len({trial.config["V"] for trial in searched(study)}) == study.spent == trials
    assert askers and threading.current_thread() not in askers


def test_a_batch_that_is_ready_after_the_search_has_stopped_is_dropped():
    thread = HeldThread()
    study = make_study(line(100), 50, "guided", thread=thread)
    study.default = None
    study.lease("a", appetite=1)
    study.stop()
    assert not study.searched
    thread.release()
    study.collect_proposals()
    assert study.searched


def test_workers_that_wait_for_proposals_stay_with_their_studies():
    thread = HeldThread()
    studies = [make_study(line(100), 30, "guided", name, thread=thread) for name in "ab"]
    run(studies, quick, workers=2, meddle=lambda pool, coordinator: thread.release())
    assert [len({trial.worker for trial in searched(study)[:20]}) for study in studies] == [1, 1]


def test_a_guided_search_imports_no_scipy():
    script = """
import sys
from tunefleet.search.replay import Recording, replay_once
from tunefleet.search.strategies import STRATEGIES
recording = Recording("r", ("V",), {(value,): 1.0 + value for value in range(50)})
assert len(replay_once(recording, STRATEGIES["guided"], 0, 30, hints=[recording.as_hint()]).tried) == 30
assert "scipy" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(("compile_ms", "fewest", "most"), [(1000, 9, 19), (5, 2, 4)])
def test_a_worker_that_builds_on_the_side_holds_what_keeps_it_busy(compile_ms, fewest, most):
    def evaluate(study, config):
        return replace(quick(config), samples_ms=(10 + config["V"] / 1000,), compile_ms=compile_ms)

    study = make_study(line(500), 80, "guided")
    coordinator = Coordinator(BuildingPool(1, evaluate, WallClock(8, lambda *trial: 1)), [study])
    held = []
    while not study.searched:
        coordinator.step()
        if 10 < study.spent < 60:
            held.append(study.in_flight)
    assert fewest <= min(held) <= max(held) <= most
