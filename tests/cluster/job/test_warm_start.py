from commands import write_workload
from stores import pretend


def submit(n, **options):
    def outcome(device, problem, config):
        return 1 + config["V"]

    return pretend("twice.toml", outcome, {"n": n}, strategy="guided", budget=5, workers=1, **options)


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
