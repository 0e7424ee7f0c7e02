import threading
from types import SimpleNamespace

import pytest
from commands import write_workload
from stores import pretend

from tunefleet.cluster.job.warm_start import WarmStart
from tunefleet.search.strategies.hints import Hint


def submit(n, **options):
    def outcome(device, problem, config):
        return 1 + config["V"]

    return pretend("twice.toml", outcome, {"n": n}, strategy="guided", budget=5, workers=1, **options)


@pytest.mark.slow
def test_other_sizes_and_versions_guide_a_job_and_are_never_its_results():
    write_workload(".", 5)
    assert submit(256).studies[0].learned_from == []

    (study,) = submit(512).studies
    assert (study.trials, study.reused) == (5, 0)
    assert [(each["source"][:5], each["trials"]) for each in study.learned_from] == [("n=256", 5)]

    write_workload(".", 5, fault="// edited")
    job = submit(512)
    assert [each["source"][:5] for each in job.studies[0].learned_from] == ["n=512", "n=256"]
    assert any("learning from" in notice for notice in job.notices)

    assert submit(1024, fresh=True).studies[0].learned_from == []


def test_the_studies_of_one_job_learn_from_each_other():
    write_workload(".", 5)
    learned = [each["source"] for study in submit([256, 512]).studies for each in study.learned_from]
    assert any(source.endswith("in this job") for source in learned)


def test_a_study_may_enrol_while_another_asks_for_hints(monkeypatch):
    warm_start = WarmStart(None, fresh=True)

    def enrol(size):
        setup = SimpleNamespace(instance=SimpleNamespace(problem={"n": size}), device_class="alpha", fingerprint=size)
        results = Hint("")
        results.results += [({"V": value}, 1.0) for value in range(50)]
        return warm_start.enrol(setup, results)

    hints = enrol(1)
    enrol(2)
    joining = threading.Thread(target=enrol, args=[4])
    real_near = warm_start._near

    def near_while_one_joins(own):
        for offer in real_near(own):
            if not joining.ident:
                joining.start()
                joining.join(0.2)
            yield offer

    monkeypatch.setattr(warm_start, "_near", near_while_one_joins)
    assert len(hints()) == 1
    joining.join()
    assert len(hints()) == 2
