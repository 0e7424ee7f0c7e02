import numpy as np
import pytest

import tunefleet
from tunefleet.workloads.instance import Instance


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


@pytest.mark.parametrize(("language", "dtype"), [("python", np.float64), ("c", np.float32)])
def test_only_a_python_kernel_gets_a_python_float_unrounded(language, dtype):
    arguments = {"a": 0.1, "pair": (1, 0.1), "single": np.float32(0.1), "y": np.empty(4)}
    workload = tunefleet.build_workload("", "run", arguments, {"V": [0]}, outputs="y", language=language)
    scalars = Instance(workload, {}).plan({"V": 0}).scalars
    assert scalars["a"].item() == scalars["pair"][1].item() == dtype(0.1).item()
    assert scalars["single"].dtype == np.float32
