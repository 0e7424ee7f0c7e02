"""Which calls share a winner, and which are refused. No job runs here."""

import re

import numpy as np
import pytest

import tunefleet
from tunefleet.autotuning.buffers import buffers_of
from tunefleet.autotuning.call import Call
from tunefleet.autotuning.copies import start_of
from tunefleet.autotuning.in_child import numpy_view
from tunefleet.autotuning.known_calls import KnownCalls
from tunefleet.autotuning.request import Roles

NAMES = ["n", "alpha", "x", "y"]


def aligned(size, dtype=np.float32):
    whole = np.arange(size + 16, dtype=dtype)
    return whole[-whole.ctypes.data % 16 // whole.itemsize :][:size]


def call_of(*args, **kwargs):
    values = dict(zip(NAMES, args, strict=False)) | kwargs
    return Call("f", NAMES, args, kwargs, {"n": values["n"]}, {})


def test_the_quick_key_and_the_stored_one_tell_the_same_calls_apart():
    x, y, long = aligned(16), aligned(16), aligned(64)
    square = x.reshape(4, 4)
    calls = {
        "numpy: n=1; x=float32[16]; y=float32[16]": [(1, 2.0, x, y), (1, 3.0, y, x), (1, 2.0, long[:16], long[16:32])],
        "numpy: n=2; x=float32[16]; y=float32[16]": [(2, 2.0, x, y)],
        "numpy: n=1.0; x=float32[16]; y=float32[16]": [(1.0, 2.0, x, y)],
        "numpy: n=1; x=int32[16]; y=float32[16]": [(1, 2.0, x.view(np.int32), y)],
        "numpy: n=1; x=float32[4x4]; y=float32[16]": [(1, 2.0, square, y)],
        "numpy: n=1; x=float32[4x4] strides 1:4; y=float32[16]": [(1, 2.0, square.T, y)],
        "numpy: n=1; x=float32[16] offset 4; y=float32[16]": [(1, 2.0, long[1:17], y)],
        "numpy: n=1; x=float32[16]; y=float32[16]; y at x+0": [(1, 2.0, x, x)],
        "numpy: n=1; x=float32[16]; y=float32[16]; y at x-48": [(1, 2.0, long[12:28], long[:16])],
        "numpy: n=1; y=float32[16]": [(1, 2.0, None, y)],
    }
    asked = []

    def choose(args, kwargs, grid):
        asked.append(call_of(*args, **kwargs).key)
        return asked[-1]

    known = KnownCalls(NAMES, ["n"], choose)
    for _ in range(2):
        for key, alike in calls.items():
            assert [known.chosen_for(args, {}) for args in alike] == [key] * len(alike)
    assert asked == list(calls)
    assert known.chosen_for((), {"y": y, "x": x, "alpha": 2.0, "n": 2}) == list(calls)[1]
    assert known.chosen_for((), {"y": y, "x": x, "alpha": 2.0, "n": 1}) == next(iter(calls))


def test_copies_have_the_values_strides_alignment_and_overlap_of_the_arrays():
    whole = aligned(64)
    arrays = {"x": whole[45:2:-3], "y": whole[5:29].reshape(4, 6).T, "alpha": np.broadcast_to(aligned(3), (2, 3))}
    call = call_of(n=1, **arrays)
    copies = {}
    for buffer in buffers_of(call):
        flat = aligned(buffer.size)
        flat[:] = start_of(buffer, call, Roles())
        copies |= {name: numpy_view(flat, *view) for name, view in buffer.views.items()}
    assert call_of(n=1, **copies).key == call.key
    assert all(np.array_equal(copies[name], array) for name, array in arrays.items())
    assert not any(np.shares_memory(copy, whole) for copy in copies.values())


def test_an_output_starts_as_poison_except_where_it_is_an_input_too():
    whole = aligned(8)
    call = call_of(n=1, x=whole[:4], y=whole[2:])
    (buffer,) = buffers_of(call)
    np.testing.assert_array_equal(start_of(buffer, call, Roles(poisoned=["y"])), [0, 1, 2, 3, *[np.nan] * 4])


def scale(n, x, y, BLOCK):
    y[...] = 2 * x


X = aligned(8)
Y = aligned(8)


@pytest.mark.parametrize(
    ("args", "kwargs", "why"),
    [
        ((8, np.ma.array(X), Y), {}, "the argument x is a MaskedArray"),
        ((8, X.astype(">f4"), Y), {}, "the argument x has its bytes swapped"),
        ((8, X.astype(object), Y), {}, "the argument x holds object"),
        ((8, np.zeros(8, "i1,f4")["f1"], Y), {}, "the argument x has strides that are no multiples"),
        ((8, X.view(np.uint8)[1:29].view(np.float32), Y), {}, "the argument x lies at an address"),
        ((8, [X], Y), {}, "the argument x cannot be sent to the process that tunes it: it is an array"),
        ((8, Y.view(np.int32), Y), {}, "the arrays x and y have different types but share memory"),
        ((8, X, [0.0]), {}, "y is written, so it must be an array, not list"),
        ((X, X, Y), {}, "key names the array n"),
        (([8], X, Y), {}, "n belongs to the key, but its list has no hash"),
        ((8, X, Y), {"BLOCK": 4}, "BLOCK is tuned, so a call cannot give it"),
    ],
)
def test_a_call_that_no_copy_could_stand_for_is_refused_by_name(args, kwargs, why):
    tuned = tunefleet.autotune({"BLOCK": [4, 8]}, "n", outputs="y")(scale)
    with pytest.raises(tunefleet.InputError, match=re.escape(why)):
        tuned(*args, **kwargs)


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"outputs": "yy"}, "scale has no argument 'yy'. Did you mean 'y'?"),
        ({"outputs": ()}, "name the arrays that it writes"),
        ({"in_place": "y"}, "y is named twice"),
        ({"parameters": {"BLOCK": []}}, "BLOCK needs a list with at least one value"),
    ],
)
def test_a_mistake_in_the_decorator_is_named_at_once(changes, why):
    with pytest.raises(tunefleet.InputError, match=re.escape(why)):
        tunefleet.autotune(**{"parameters": {"BLOCK": [4]}, "outputs": "y"} | changes)(scale)


def test_an_empty_output_needs_no_tuning_and_a_mode_must_be_known(monkeypatch):
    tuned = tunefleet.autotune({"BLOCK": [(4, 4), (8, 8)]}, outputs="y")(scale)
    monkeypatch.setenv("TUNE_MODE", "requir")
    tuned(0, X[:0], Y[:0])
    assert tuned.best_config == {"BLOCK": (4, 4)}
    with pytest.raises(tunefleet.InputError, match=r"TUNE_MODE cannot be 'requir'\. Did you mean 'require'"):
        tuned(8, X, Y)
