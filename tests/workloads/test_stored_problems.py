"""A resumed or detached job reads its problems from the store, where their names are sorted."""

import pytest

from tunefleet import load_workload
from tunefleet.workloads.instance import edge_problems


@pytest.mark.parametrize("name", ["reduce", "reduce-cuda"])
def test_the_edges_of_a_problem_do_not_depend_on_the_order_of_its_names(name):
    workload = load_workload(name)
    stored = dict(sorted(workload.problem.items()))
    assert list(stored) != list(workload.problem)
    assert edge_problems(workload, stored) == edge_problems(workload, workload.problem) != []
