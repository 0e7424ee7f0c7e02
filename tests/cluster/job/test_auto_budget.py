from commands import tune_here, tune_here_json
from stores import pretend, pretend_cluster, write_tiled

import tunefleet

MANY = str([f"style{number}" for number in range(30)])


def flat(device, problem, config):
    return 1.0


def test_a_job_says_why_it_stopped(tmp_path):
    with pretend_cluster(["alpha"], flat):
        stdout = tune_here("submit", write_tiled(tmp_path, values=MANY), "--budget", "auto").stdout
    assert "The search ended because the model expects next to no gain" in stdout
    job = tune_here_json("status")
    (study,) = job["studies"]
    assert job["settings"]["budget"] == "auto"
    assert "next to no gain" in study["stop_reason"]
    assert 24 <= study["trials"] == study["planned"] < 60


def test_an_interrupted_job_resumes_with_its_auto_budget(tmp_path):
    guesses = []

    def interrupt(progress):
        guesses.append(progress.studies[0].planned_is_a_guess)
        raise KeyboardInterrupt

    workload = write_tiled(tmp_path, values=MANY)
    assert pretend(workload, flat, budget="auto", strategy="guided", on_progress=interrupt).state == "interrupted"
    assert guesses == [True]
    with pretend_cluster(["alpha"], flat):
        (study,) = tunefleet.resume().studies
    assert study.best.final and 24 <= study.trials < 60
    assert "next to no gain" in study.stop_reason
