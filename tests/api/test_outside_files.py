"""Results know the files that they depend on, also those that are not the workload's own."""

import shutil
import subprocess
from pathlib import Path
from unittest import mock

import pytest
from commands import tune_here
from kernels import EACH, write_workload
from stores import PretendTransport, by_size, pretend, write_tiled

import tunefleet
from tunefleet.backends.native.devices import host_device
from tunefleet.devices.worker.messages import Read
from tunefleet.storage.device_classes import plain_driver

BODIES = {"THEIRS": f"{EACH} y[i] = theirs() * x[i];", "OWN": "for (volatile int i = 0; i < n; i++) y[i] = 2 * x[i];"}


def submit(path):
    return tunefleet.submit(path, ray=False, workers=1)


def write_header(folder, factor, monkeypatch):
    (folder / "theirs.h").write_text(f"static inline int theirs(void) {{ return {factor}; }}")
    monkeypatch.setenv("CPATH", str(folder))


def write_library(folder, factor, monkeypatch):
    (folder / "theirs.h").write_text("int theirs(void);")
    source = f"int theirs(void) {{ return {factor}; }}".encode()
    subprocess.run(["cc", "-xc", "-", "-shared", "-fPIC", "-o", folder / "libtheirs.so"], input=source, check=True)
    for name in ("CPATH", "LIBRARY_PATH", "LD_LIBRARY_PATH"):
        monkeypatch.setenv(name, str(folder))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("write", "second"),
    [
        (write_header, "my lib"),
        pytest.param(write_header, "another", marks=pytest.mark.slow),
        pytest.param(write_library, "my lib", marks=pytest.mark.slow),
    ],
)
def test_a_header_or_a_library_from_elsewhere(write, second, tmp_path, monkeypatch):
    for name in ("my lib", "another"):
        (tmp_path / name).mkdir()
    path = write_workload(tmp_path / "w", BODIES, "c")
    path.with_name("kernel.c").write_text("#include <theirs.h>\n" + path.with_name("kernel.c").read_text())
    if write is write_library:
        path.write_text(path.read_text().replace("[problem]", 'libraries = "theirs"\n[problem]'))
    write(tmp_path / "my lib", 2, monkeypatch)
    submit(path)
    write(tmp_path / "my lib", 2, monkeypatch)
    assert tunefleet.best(path).exact, "a file that is written again with the same content has not changed"
    write(tmp_path / second, 3, monkeypatch)
    choice = tunefleet.best(path)
    assert (choice.config, choice.exact) == ({"V": "OWN"}, False) and "theirs." in choice.note
    assert submit(path).studies[0].statuses == {"ok": 1, "wrong_result": 1}


@pytest.mark.parametrize(
    "read",
    [
        "import far; FACTOR = far.FACTOR",
        "FACTOR = int(open('{}/far.py').read()[-1])",
        "import subprocess; FACTOR = int(subprocess.check_output('cat {}/far.py', shell=True)[-1:])",
        pytest.param(
            "import pyarrow.parquet as q; FACTOR = 2\ntry: q.read_table('{}/far.py')\nexcept Exception: pass",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_module_or_a_data_file_that_the_reference_reads(read, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    Path("far.py").write_text("FACTOR = 2")
    Path("w").mkdir()
    path = write_tiled(Path("w"))
    Path("w/tiled.py").write_text(f"{read.format(tmp_path)}\ndef tiled(n): return [FACTOR] * n")
    pretend(path, by_size)
    assert tunefleet.best(path, device="alpha").exact and pretend(path, by_size).studies[0].reused == 8
    Path("far.py").write_text("FACTOR = 3")
    assert tunefleet.best(path, device="alpha", verify=False).stale
    job = pretend(path, by_size)
    assert job.studies[0].reused == 0 and any("far.py has changed" in each for each in job.notices)


@pytest.mark.slow
def test_trials_are_not_reused_once_a_worker_on_another_machine_finds_a_header_changed(tmp_path):
    def job(content):
        def start(self, slot, start=PretendTransport.start):
            start(self, slot)
            self.news.put(Read(slot.name, {"/far/away.h": {"sha256": content, "stamp": ""}}))

        with mock.patch.object(PretendTransport, "start", start):
            return pretend(write_tiled(tmp_path), by_size)

    assert [(each.state, each.studies[0].trials) for each in map(job, "aab")] == [("finished", n) for n in (8, 0, 8)]


@pytest.mark.slow
def test_check_builds_afresh(tmp_path):
    path = write_workload(tmp_path, {"A": f'{EACH} y[i] = 2 * x[i]; __asm__(".include \\"{tmp_path}/more.s\\"");'}, "c")
    Path("more.s").write_text("nop\n")
    tune_here("check", path)
    Path("more.s").write_text("nonsense\n")
    assert "compile_error" in tune_here("check", path, code=1).stdout


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_a_device_class_says_what_the_compiler_is_and_not_what_it_is_called(tmp_path, monkeypatch):
    def device_class(command, script=None):
        if script:
            Path(command).write_text(f'#!/bin/sh\nexec {script} "$@"\n')
            Path(command).chmod(0o755)
        monkeypatch.setenv("CC", command)
        return host_device("c").device_class

    Path("other-cc").symlink_to(shutil.which("gcc"))
    assert (
        len({device_class("gcc"), device_class("./other-cc"), device_class("env gcc"), device_class("./a", "gcc")}) == 1
    )
    assert device_class("./b", "gcc -funsigned-char") not in (device_class("gcc"), device_class("./c", "gcc -Dx"))
    assert plain_driver("Debian clang version 14.0.6 clang -m32") == "Debian clang version 14.0.6 -m32"
