import pytest
from stores import by_size, pretend, pretend_machine, write_tiled

import tunefleet

ADVICE = r'one mapping from names to values.*Write \{"n": 1024\}'
CALLS = {
    "submit": lambda workload, problem: tunefleet.submit(workload, problem, ray=False),
    "best": tunefleet.best,
    "portable": lambda workload, problem: tunefleet.best(workload, problem, portable=True),
    "results": lambda workload, problem: tunefleet.results(workload, problem=problem),
    "export": lambda workload, problem: tunefleet.export(workload, problem=problem),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_problem_that_is_no_mapping_of_names_is_refused(call, tmp_path):
    pretend(workload := write_tiled(tmp_path), by_size)
    for problem in ([{"n": 1}, {"n": 2}], "n=1024", 1024, [("n", 1024)], {1: 2}):
        with pretend_machine("alpha"), pytest.raises(tunefleet.InputError, match=ADVICE):
            call(workload, problem)
