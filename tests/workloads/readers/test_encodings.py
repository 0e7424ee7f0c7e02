"""However an editor saved a file, it gives the same workload or a clear error."""

import codecs
import gzip
import shutil
from pathlib import Path

import pytest
from folders import ROOT
from hypothesis import example, given, settings
from hypothesis import strategies as st

import tunefleet
from tunefleet.core.files import decode
from tunefleet.workloads.readers.starter import write_starter

MARK = "\ufeff"
FALSE_DECLARATIONS = [
    "# -*- coding: cp1252 -*-\n",
    "# coding=latin-1\n",
    "// charset=windows-1252\n",
    '<?xml version="1.0" encoding="utf-16"?>\n',
    "+/v8",  # UTF-7's byte order mark.
]
WESTERN = bytes(range(256)).decode("cp1252", errors="ignore")

texts = st.one_of(
    st.text(max_size=3),
    st.text(WESTERN, max_size=12),
    st.text(max_size=200),
    st.builds(str.__mul__, st.text(min_size=1, max_size=8), st.integers(1, 2000)),
).map(lambda text: text.lstrip(MARK))


def with_newlines(text):
    return text.replace("\r\n", "\n").replace("\r", "\n")


@settings(max_examples=1000)
@given(st.sampled_from(["", "", *FALSE_DECLARATIONS]), texts)
@example("", "")
@example("", "a\0")
@example("", "Ã©")
def test_no_utf8_is_misread(declaration, body):
    text = declaration + body
    assert decode(text.encode()) == with_newlines(text)
    assert decode((MARK + text).encode()) == with_newlines(text)


def test_no_tiny_utf8_text_is_misread():
    for first in WESTERN:
        for second in "a~\0é×€":
            assert decode((first + second).encode()) == with_newlines(first + second)


@given(texts, st.sampled_from(["utf-16-le", "utf-16-be"]))
def test_utf16_with_its_mark_is_read(body, encoding):
    text = "#" + body
    assert decode((MARK + text).encode(encoding)) == with_newlines(text)


@given(st.text(WESTERN))
def test_windows_1252_is_read(body):
    text = "é " + body  # This start is not valid UTF-8.
    assert decode(text.encode("cp1252")) == with_newlines(text)


@given(st.binary())
def test_plain_text_survives_any_bytes_before_it(junk):
    assert decode(b"//" + junk + b" \nint a;\r\n").endswith(" \nint a;\n")


def test_the_last_bytes_of_a_large_file_decide_too():
    text = "0123456789\n" * 1_000_000 + "5 €"
    for encoding in ("utf-8", "cp1252"):
        assert decode(text.encode(encoding))[-3:] == "5 €"


def write_t1(folder):
    shutil.copytree(ROOT / "examples/t1", folder)
    return [folder / "add.t1.json", folder / "add.cl"]


def save_as(path, encoding, mark=""):
    comment = {".cl": "// größer, 5 €\n", ".json": ""}.get(path.suffix, "# größer, 5 €\n")
    text = mark + path.read_text("utf-8") + comment
    path.write_bytes(text.replace("\n", "\r\n").encode(encoding))


@pytest.mark.parametrize("write", [write_starter, write_t1])
@pytest.mark.parametrize(
    ("encoding", "mark"), [("utf-8", MARK), ("utf-16-le", MARK), ("utf-16-be", MARK), ("cp1252", "")]
)
def test_an_encoding_leaves_the_workload_as_it_is(write, encoding, mark):
    clean_files = write(Path("clean"))
    saved_files = write(Path("saved"))
    for clean_file, saved_file in zip(clean_files, saved_files, strict=True):
        save_as(clean_file, "utf-8")
        save_as(saved_file, encoding, mark)
    clean = tunefleet.load_workload(clean_files[0])
    saved = tunefleet.load_workload(saved_files[0])
    assert saved.source_hash == clean.source_hash
    assert repr(saved.space) == repr(clean.space)
    assert not saved.unrunnable


@pytest.mark.parametrize("name", ["saxpy.toml", "saxpy.cl", "reference.py"])
@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_without_its_mark_is_refused_by_name(name, encoding):
    write_starter(Path())
    save_as(Path(name), encoding)
    with pytest.raises(tunefleet.InputError, match=f"{name} .* no byte order mark. Save it as UTF-8"):
        tunefleet.load_workload("saxpy.toml")


@pytest.mark.parametrize(
    "content", ["int a;".encode("utf-16")[:-1], gzip.compress(b"int a;"), b"\0\1\2\3"], ids=["torn", "gzip", "binary"]
)
def test_a_kernel_that_is_no_text_is_refused_by_name(content):
    write_starter(Path())
    Path("saxpy.cl").write_bytes(content)
    with pytest.raises(tunefleet.InputError, match=r"saxpy\.cl is not text"):
        tunefleet.load_workload("saxpy.toml")


@pytest.mark.parametrize("mark", [b"", codecs.BOM_UTF8])
@pytest.mark.parametrize("stray", [b"\x81", b"\xe9", b"\xff"])
def test_a_stray_byte_in_a_comment_leaves_the_code_as_it_is(mark, stray):
    write_starter(Path())
    code = Path("saxpy.cl").read_text()
    Path("saxpy.cl").write_bytes(mark + code.encode() + b"// " + stray + b"\n")
    kept = tunefleet.load_workload("saxpy.toml").bundle.files["saxpy.cl"].decode()
    assert kept[:-2] == code + "// "
