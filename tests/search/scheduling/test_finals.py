import random
from collections import deque

import pytest
from simulated import LosingPool, line, make_study, timed

from tunefleet.search.messages import FinalResults, Joined
from tunefleet.search.scheduling.coordinator import Coordinator
from tunefleet.search.simulation import DEVICE_CLASS

FINAL_S = 5


class Cluster(LosingPool):
    """`places` has each worker's host and GPU. Finals take time, and all work is noted with its span."""

    def __init__(self, places, appetite=4, joins_at=0, seed=0):
        chance = random.Random(seed)
        super().__init__(0, lambda study, config: timed(9.0 - config["V"] / 1e3, chance.uniform(500, 1500)), appetite)
        self.places = {f"worker-{number}": place for number, place in enumerate(places)}
        self.trials, self.finals = [], []
        for worker, (host, gpu) in self.places.items():
            self._queues[worker] = deque()
            self._schedule(joins_at, Joined(worker, "node", DEVICE_CLASS, host, gpu))

    def _schedule(self, delay_s, event):
        if isinstance(event, FinalResults):
            delay_s = FINAL_S
            self.finals.append((event.worker, self.now(), self.now() + delay_s))
        elif hasattr(event, "task"):
            self.trials.append((event.worker, self.now(), self.now() + delay_s))
        super()._schedule(delay_s, event)

    def beside_finals(self):
        """Return the pairs of places where a final and any other work ran at once."""
        return {
            (self.places[final[0]], self.places[work[0]])
            for final in self.finals
            for work in self.trials + self.finals
            if work is not final and work[1] < final[2] and final[1] < work[2]
        }


def studies_of(count, size=12):
    studies = [make_study(line(size), name=str(number)) for number in range(count)]
    for study in studies:
        study.findings.ranking.count_work = lambda wall_ms: None  # No heat.
    return studies


def run(pool, studies, time_s=None, until=lambda: False):
    coordinator = Coordinator(pool, studies, time_s)
    for _ in range(100_000):
        coordinator.step()
        if coordinator.finished or until():
            return coordinator
    raise AssertionError("the job does not end")


@pytest.mark.parametrize("workers", [1, 3])
def test_a_job_that_is_stopped_has_the_winners_of_what_it_has_searched(workers):
    studies = studies_of(30)

    def searched():
        return sum(study.stage != "search" for study in studies)

    run(Cluster([("host", "")] * workers), studies, until=lambda: searched() >= 21)
    assert sum(bool(study.winner) for study in studies) >= searched() - workers


@pytest.mark.parametrize("seed", range(8))
def test_a_final_on_cores_has_its_host_to_itself_while_other_hosts_go_on(seed):
    pool, studies = Cluster([("a", ""), ("a", ""), ("a", ""), ("b", ""), ("b", "")], seed=seed), studies_of(12)
    run(pool, studies)
    assert all(study.winner and study.spent == 12 for study in studies)
    assert pool.beside_finals() == {(("a", ""), ("b", "")), (("b", ""), ("a", ""))}


@pytest.mark.parametrize("seed", range(8))
def test_a_final_on_a_gpu_rests_only_those_that_share_it(seed):
    pool, studies = Cluster([("a", "0"), ("a", "0"), ("a", "1")], seed=seed), studies_of(12)
    run(pool, studies)
    assert all(study.winner for study in studies)
    assert pool.beside_finals() == {(("a", "0"), ("a", "1")), (("a", "1"), ("a", "0"))}


@pytest.mark.parametrize("seed", range(8))
def test_a_final_on_cores_rests_the_gpus_of_its_host_too(seed):
    pool = Cluster([("a", "0"), ("a", ""), ("a", "1")], seed=seed)
    run(pool, studies_of(12))
    assert any(worker == "worker-1" for worker, _, _ in pool.finals)
    assert not [pair for pair in pool.beside_finals() if pair[0] == ("a", "")]


def test_finals_take_none_of_the_searches_time():
    studies = studies_of(10, size=1000)
    coordinator = run(Cluster([("host", "")] * 2), studies, time_s=100)
    assert all(study.winner and 14 <= study.spent <= 26 for study in studies)
    assert 100 <= coordinator.searched_s < 103 + 2 * FINAL_S


def test_a_study_that_comes_after_the_time_is_spent_names_no_winner():
    pool, (early, late) = Cluster([("host", "")]), studies_of(2, size=1000)
    coordinator = run(pool, [early], time_s=10)
    coordinator.add(late)
    coordinator.step()
    assert coordinator.finished and early.winner
    assert (late.winner, late.journal.trials) == (None, []) and "--time was spent" in late.failure


def test_no_winner_is_unopposed_when_the_time_is_too_short_for_all_studies():
    studies = studies_of(30)
    run(Cluster([("host", "")]), studies, time_s=9)
    assert 3 <= sum(bool(study.winner) for study in studies) <= 6
    assert all(study.spent >= 2 if study.winner else "--time was spent" in study.failure for study in studies)


def test_stored_trials_are_a_search_even_with_no_time_left():
    (study,) = studies_of(1)
    for value in range(3):
        study.restore({"V": value}, timed(9.0 - value), own=True)
    run(Cluster([("host", "")]), [study], time_s=0)
    assert study.winner and study.spent == 3
