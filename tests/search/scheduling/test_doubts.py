"""A node that lacks a file, a program or a module costs no config its chance."""

import random

import pytest
from simulated import line, make_study, searched, timed

from tunefleet.core.results import Result, Status
from tunefleet.search.messages import Abandoned, Evaluated, FinalOrder, Joined, Lease, Lost
from tunefleet.search.scheduling.coordinator import Coordinator
from tunefleet.search.simulation import DEVICE_CLASS, SimulatedPool

LACK = "ModuleNotFoundError: No module named 'mylib'"
LACKING = Result(Status.COMPILE_ERROR, f"in k.py\n{LACK}", wall_ms=1)
BEST = 7


class Nodes(SimulatedPool):
    """Each worker is a node, and joins after its delay. Those that are `unable` abandon every study."""

    def __init__(self, delays_s, evaluate_on, unable=(), appetite=1):
        super().__init__(len(delays_s), lambda study, config: evaluate_on(self._busy, config), appetite)
        self.left_out = {}
        self.trials_begun = 0
        self._unable = unable
        self._events = []
        for worker, delay_s in zip(self._queues, delays_s, strict=True):
            self._schedule(delay_s, Joined(worker, worker, DEVICE_CLASS, worker))

    def send(self, worker, order):
        self._busy = worker
        if worker in self._unable and isinstance(order, Lease | FinalOrder):
            self._schedule(0.001, Abandoned(worker, order.study, "the default config fails", LACK))
        else:
            super().send(worker, order)

    def _begin_next(self, worker):
        self._busy = worker
        super()._begin_next(worker)

    def poll(self, timeout_s):
        events = super().poll(timeout_s)
        self.trials_begun += sum(isinstance(event, Evaluated) for event in events)
        return events

    def nodes(self, device_class):
        return set(self._queues)

    def leave_out(self, node, cause):
        self.left_out[node] = cause
        self.lose(node)

    def lose(self, node):
        self._queues.pop(node, None)
        self._schedule(0, Lost(node, "lost"))


def good(config):
    return timed(1.0 + abs(config["V"] - BEST))


def finish(pool, studies, meddle=lambda: None, time_s=None):
    coordinator = Coordinator(pool, studies, time_s)
    for _ in range(20_000):
        coordinator.step()
        meddle()
        if coordinator.finished:
            return
    raise AssertionError("the job does not end")


def statuses(study):
    return sorted((trial.config["V"], trial.result.status) for trial in searched(study))


@pytest.mark.parametrize("seed", range(40))
def test_no_config_is_blamed_for_what_some_nodes_lack(seed):
    chance = random.Random(seed)
    delays_s = [chance.choice([0, 0, 0.5, 3]) for _ in range(chance.randint(2, 5))]
    lacking = set(chance.sample([f"worker-{n}" for n in range(len(delays_s))], chance.randrange(1, len(delays_s))))
    unable = {node for node in sorted(lacking) if chance.random() < 0.3}
    needy = chance.choice([range(20), range(1, 20, 2), [BEST]])

    def evaluate_on(node, config):
        return LACKING if node in lacking and config["V"] in needy else good(config)

    pool = Nodes(delays_s, evaluate_on, unable, appetite=chance.choice([1, 4]))
    strategy = chance.choice(["exhaustive", "random"])
    studies = [
        make_study(line(20), strategy=strategy, name=f"s{n}", controls=True) for n in range(chance.randint(1, 3))
    ]
    finish(pool, studies)
    for study in studies:
        assert statuses(study) == [(value, "ok") for value in range(20)]
        assert all(trial.result.ok for trial in study.journal.trials)
        assert study.winner.config == {"V": BEST}
    assert pool.left_out.keys() <= lacking and set(pool.left_out.values()) <= {LACK}
    assert pool.left_out or len(needy) == 1


def test_what_all_nodes_lack_is_the_configs_fault_and_is_tried_only_once_on_each():
    pool = Nodes([0] * 4, lambda node, config: LACKING if config["V"] % 2 == 0 and config["V"] else good(config))
    study = make_study(line(200))
    finish(pool, [study])
    assert [value for value, status in statuses(study) if status != "ok"] == list(range(2, 200, 2))
    assert not pool.left_out and pool.trials_begun <= 200 + 3 * 4


def test_a_study_that_all_nodes_abandon_fails_with_their_reason():
    pool = Nodes([0, 1, 2], lambda node, config: good(config), unable=[f"worker-{n}" for n in range(3)])
    study = make_study(line(20))
    finish(pool, [study])
    assert study.failure == "the default config fails" and not pool.left_out


def test_a_wrong_config_gets_no_second_chance_for_what_it_has_printed():
    crash = Result(Status.CRASHED, "died of SIGSEGV\ntable not found", extra={"own_process": True})
    pool = Nodes([0, 0], lambda node, config: crash if node == "worker-1" else good(config))
    study = make_study(line(20))
    finish(pool, [study])
    assert "crashed" in dict(statuses(study)).values() and not pool.left_out


@pytest.mark.parametrize("ending", ["lost", "time"])
def test_a_doubt_does_not_wait_for_ever(ending):
    pool = Nodes([0, 1e6], lambda node, config: LACKING if config["V"] == 5 else good(config))
    pool._events = [event for event in pool._events if event[0] == 0]  # The second node never gets ready.
    study = make_study(line(20))

    def meddle():
        if ending == "lost" and pool.now() > 50 and "worker-1" in pool.nodes(DEVICE_CLASS):
            pool.lose("worker-1")

    finish(pool, [study], meddle, time_s=60 if ending == "time" else None)
    assert study.winner and not pool.left_out
    assert ((5, "compile_error") in statuses(study)) == (ending == "lost")
