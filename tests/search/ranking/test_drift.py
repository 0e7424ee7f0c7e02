from simulated import line, make_study, searched, timed

from tunefleet.search.scheduling.coordinator import Coordinator
from tunefleet.search.simulation import SimulatedPool


class UnevenPool(SimulatedPool):
    """`slowness` gets a worker's name and the time."""

    def __init__(self, true_ms, slowness):
        super().__init__(3, lambda study, config: timed(true_ms(config) * slowness(self.worker, self.now())))

    def send(self, worker, order):
        self.worker = worker
        super().send(worker, order)

    def _begin_next(self, worker):
        self.worker = worker
        super()._begin_next(worker)


def run(slowness, true_ms=lambda config: 1.0):
    study = make_study(line(300), controls=True)
    coordinator = Coordinator(UnevenPool(true_ms, slowness), [study])
    while not coordinator.finished:
        coordinator.step()
    return study


def test_every_worker_times_the_control_and_even_workers_raise_no_warning():
    study = run(lambda worker, now: 1)
    controls = [trial for trial in study.journal.trials if trial.phase == "control"]
    assert len({trial.worker for trial in controls}) == 3 and len({str(trial.config) for trial in controls}) == 1
    assert len(searched(study)) == 300 > 10 * len(controls)
    assert study.journal.notices == []


def test_the_best_config_wins_although_a_slow_worker_measured_it():
    def slowness(worker, now):
        return 2 if worker == "worker-1" else 1

    lucky = next(trial.config for trial in searched(run(slowness)) if trial.worker == "worker-1")
    study = run(slowness, lambda config: 0.8 if config == lucky else 1.0)
    assert (study.winner.config, study.winner.time_ms) == (lucky, 0.8)
    assert {notice[:35] for notice in study.journal.notices} == {"warning: worker worker-1 is slower "}


def test_drift_is_noticed():
    assert "drifted" in " ".join(run(lambda worker, now: 1 + (now > 50) / 2).journal.notices)


def test_a_late_slowdown_does_not_flatter_what_the_worker_timed_before():
    def slowness(worker, now):
        return 1.8 if worker == "worker-1" and now > 50 else 1

    best = next(trial.config for trial in searched(run(slowness)) if trial.worker == "worker-2")
    assert run(slowness, lambda config: 1.0 if config == best else 1.3).winner.config == best


def test_a_control_that_outlasts_its_study_is_not_given_to_the_next():
    for time_s in range(30, 44):
        studies = [make_study(line(300), name=name, controls=True) for name in "ab"]
        coordinator = Coordinator(SimulatedPool(1, lambda study, config: timed(1 + (study == "b"))), studies, time_s)
        while not coordinator.finished:
            coordinator.step()
        assert [{trial.result.time_ms for trial in study.journal.trials} for study in studies] == [{1}, {2}]
