"""A function that is sent as text does in another process what it does here, or the reason is given."""

import enum
import functools
import importlib
import re
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from tunefleet.autotuning.parcel import Parcel, UnsendableError, text_of

TABLE = {"sizes": (1, 2.5, float("inf")), "kinds": {"b", "a"}, "type": np.dtype("int16"), "half": np.float16(0.5)}
WEIGHTS = np.ones(3)
LOCK = threading.Lock()


def is_even(n):
    return n == 0 or is_odd(n - 1)


def is_odd(n):
    return n != 0 and is_even(n - 1)


@functools.cache
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def adding(step):
    return lambda n, more=step * 10: n + step + more


def counting():
    count = 5

    def counted(n):
        nonlocal count
        count += n
        return count

    return counted


def from_table(n):
    return [TABLE["sizes"], sorted(TABLE["kinds"]), np.zeros(1, TABLE["type"]).nbytes, float(TABLE["half"] * n)]


def write_module(name, text, monkeypatch):
    Path(f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(".")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    module = importlib.import_module(name)
    del sys.modules[name]
    return module


def digest_of(value):
    parcel = Parcel()
    return parcel.digest(parcel.code_for(value, "f"))


def test_functions_do_the_same_in_a_process_that_has_none_of_the_programs_files(monkeypatch):
    helpers = write_module("own_helpers", "FACTOR = 2\ndef times(n):\n    return n * FACTOR\n", monkeypatch)
    helpers.FACTOR = 3
    pair = [lambda n: n + 1, lambda n: (lambda m: m - 1)(n)]
    functions = [is_even, fibonacci, adding(2), adding(3), counting(), from_table, functools.partial(max, 9), np.sqrt]
    functions += [*pair, lambda n: helpers.times(n) + helpers.FACTOR]
    parcel = Parcel()
    code = parcel.code_for(functions, "f")
    folder = Path("elsewhere")
    folder.mkdir()
    for name, text in parcel.files.items():
        (folder / name).write_text(text)
    program = f"{parcel.take_imports()}print([each(4) for each in {code}])"
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=folder, text=True)
    table = [(1, 2.5, float("inf")), ["a", "b"], 2, 2.0]
    assert printed.strip() == str([True, 3, 26, 37, 9, table, 9, np.float64(2), 5, 3, 15])


class Local(enum.Enum):
    A = 1


Local.__module__ = "__main__"
typed_in = {}
exec("def nowhere(): pass", typed_in)


@pytest.mark.parametrize(
    ("value", "why"),
    [
        (lambda: WEIGHTS, "f uses WEIGHTS, which cannot be sent to the process that tunes it: it is an array. Pass it"),
        (lambda: LOCK, "f uses LOCK, which cannot be sent to the process that tunes it: it is a lock."),
        (lambda: Local.A, "the class Local cannot be imported. Define it in a module"),
        (typed_in["nowhere"], "the source of nowhere is not known"),
    ],
)
def test_what_cannot_be_sent_is_named(value, why):
    with pytest.raises(UnsendableError, match=re.escape(why)):
        Parcel().code_for(value, "f")


PROGRAM = "K = 2\nUNUSED = 1\ndef helper(x):\n    return x + 1\ndef f(x, d=5):\n    return helper(x) * K  # note\n"


@pytest.mark.parametrize(
    ("old", "new", "is_stale"),
    [
        ("* K", "+ K", True),
        ("x + 1", "x + 2", True),
        ("K = 2", "K = 2.0", True),
        ("d=5", "d=6", True),
        ("UNUSED = 1", "\n\nUNUSED = 2", False),
        ("# note", "# another", False),
    ],
)
def test_the_digest_follows_what_the_function_uses_and_nothing_else(old, new, is_stale, monkeypatch):
    before = digest_of(write_module(f"before_{abs(hash(new))}", PROGRAM, monkeypatch).f)
    after = digest_of(write_module(f"after_{abs(hash(new))}", PROGRAM.replace(old, new), monkeypatch).f)
    assert (before != after) == is_stale


@pytest.mark.slow
def test_a_numba_function_keeps_its_signature():
    numba = pytest.importorskip("numba")
    parcel = Parcel()
    code = parcel.code_for(numba.njit("int64(float32[:], uint8)")(lambda x, n: n), "f")
    for name, text in parcel.files.items():
        Path(name).write_text(text)
    program = f"import numpy\n{parcel.take_imports()}print({code}(numpy.ones(1, 'f'), 257))"
    assert subprocess.check_output([sys.executable, "-c", program]) == b"1\n"


def test_the_digest_follows_a_module_that_the_function_imports_itself(monkeypatch):
    function = write_module("importer", "def f():\n    import late_one\n", monkeypatch).f
    Path("late_one.py").write_text("from late_two import K\n")
    digests = set()
    for value in "12":
        Path("late_two.py").write_text(f"K = {value}\n")
        importlib.invalidate_caches()
        digests.add(digest_of(function))
    assert len(digests) == 2


def test_the_digest_follows_a_module_that_is_imported_from_its_package(monkeypatch):
    function = write_module("from_importer", "def f():\n    from late_package import part\n", monkeypatch).f
    Path("late_package").mkdir()
    Path("late_package/__init__.py").touch()
    digests = set()
    for value in "12":
        Path("late_package/part.py").write_text(f"K = {value}\n")
        importlib.invalidate_caches()
        digests.add(digest_of(function))
    assert len(digests) == 2


def test_a_value_has_a_short_text():
    assert [text_of(each, "") for each in [(8, 16), None, np.dtype("int8")]] == [
        "(8, 16)",
        "None",
        "numpy.dtype('int8')",
    ]
    assert text_of(adding(1), "") == text_of(adding(1), "") != text_of(adding(2), "")
