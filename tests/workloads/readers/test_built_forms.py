import numpy as np
import pytest

import tunefleet


def build(**options):
    arguments = {"v": (0, 0.5), "y": np.zeros(4, np.float32)}
    return tunefleet.build_workload("", "k", arguments, {"A": [1]}, in_place="y", **options)


def test_launches_in_tables_make_it_opencl_and_one_float_makes_a_vector_of_floats():
    workload = build(tables={"launch": [{"global": [4]}]})
    assert (workload.kernel.language, workload.arguments[0].type) == ("opencl", "float32")


@pytest.mark.parametrize(("options", "cause"), [({"files": {"y.npy": b""}}, "is taken"), ({"local_size": 4}, "a grid")])
def test_what_would_be_lost_is_refused(options, cause):
    with pytest.raises(tunefleet.InputError, match=cause):
        build(**options)
