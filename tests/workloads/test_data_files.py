"""Arguments that are filled from files."""

import io

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis.extra import numpy as arrays
from mangling import mangled_text

from tunefleet.core.errors import InputError
from tunefleet.workloads.dataset import make_dataset
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.readers.load import restore_workload

HEADER = "{'descr': '<i4', 'fortran_order': False, 'shape': (2, 3), }"


def input_from(content, type_name, fill="x.npy"):
    text = f"""
        kernel = {{ source = "k.c", function = "k" }}
        arguments = [
            {{ name = "x", type = "{type_name}", fill = "{fill}" }},
            {{ name = "y", type = "int", shape = [1], access = "out" }},
        ]
    """
    if not fill.endswith(".npy"):
        text = text.replace("fill =", "shape = [1], fill =")
    workload = restore_workload({"w.toml": text.encode(), "k.c": b"", fill: content}, "w.toml", "w.toml")
    return make_dataset(Instance(workload, {}), seed=0).inputs["x"]


def saved(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


@settings(max_examples=40)
@given(arrays.arrays(arrays.integer_dtypes() | arrays.floating_dtypes(), arrays.array_shapes(min_dims=0, max_side=3)))
def test_an_array_is_read_as_it_was_saved_in_any_byte_order_and_layout(array):
    for layout in "CF":
        values = input_from(saved(np.asarray(array, order=layout)), array.dtype.name)
        assert np.array_equal(values, array.ravel(), equal_nan=True)


@example(HEADER.replace("2, 3", f"{10**30},"))
@example(HEADER.replace("2, 3", "-2, -3"))
@example(HEADER.replace("'<i4'", "()"))
@example(HEADER.replace("<i4", "O"))
@settings(max_examples=100)
@given(mangled_text(HEADER))
def test_a_damaged_header_gives_the_values_or_an_error_that_names_the_file(header):
    text = header.encode() + b"\n"
    content = b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text + np.ones(6, "<i4").tobytes()
    try:
        values = input_from(content, "int32")
    except InputError as error:
        assert str(error).startswith("w.toml: arguments")
    else:
        assert 0 < values.size <= 24


def test_a_file_that_is_cut_short_is_named_as_such():
    with pytest.raises(InputError, match=r"x\.npy is cut short: it has 135 of its 136 bytes"):
        input_from(saved(np.ones(2, np.int32))[:-1], "int32")


@pytest.mark.parametrize(
    ("value", "type_name"), [(2**31, "int32"), (-1, "uint8"), (0.5, "int32"), (np.nan, "int64"), (1e300, "float32")]
)
def test_a_value_that_its_type_would_change_is_refused(value, type_name):
    with pytest.raises(InputError, match=rf"x\.npy: the value .* for x does not fit its type, {type_name}"):
        input_from(saved([1, value]), type_name)


def test_a_wider_type_in_the_file_is_converted():
    assert input_from(saved([1.0, 2.0]), "int8").tolist() == [1, 2]
    assert input_from(saved([0.1, np.inf]), "float32").tolist() == [np.float32(0.1), np.inf]


@pytest.mark.parametrize("name", ["x.npz", "data/1138_bus.mtx", "x.CSV"])
def test_another_kind_of_file_is_refused_with_the_way_on(name):
    with pytest.raises(InputError, match=rf"only \.npy files are read, unlike {name}\. Convert it"):
        input_from(b"", "float32", name)
