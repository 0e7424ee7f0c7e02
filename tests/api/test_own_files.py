"""No command loses a user's file, or opens one to more readers."""

import os
import stat
import subprocess
from pathlib import Path

import numpy as np
import pytest
from commands import TUNE, tune
from kernels import write_workload
from stores import by_size, pretend, write_tiled

import tunefleet
from tunefleet.storage.access import EVERYONE, OWNER, Readers, readers_of
from tunefleet.storage.cache_folder import cache_folder
from tunefleet.storage.sql import query
from tunefleet.storage.store import Store


@pytest.fixture(autouse=True)
def _usual_umask():
    earlier = os.umask(0o022)
    yield
    os.umask(earlier)


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def open_copies(secret):
    inline = [each for row in Store().rows("jobs") for each in row["files"] if secret in (each["content"] or b"")]
    files = [each for each in Path("tune-results").rglob("*") if each.is_file() and secret in each.read_bytes()]
    assert inline or files, "the job keeps it"
    return inline + [each for each in files if mode(each) & 0o077]


def test_the_cache_is_a_private_folder_of_its_own_and_takes_over_no_other(monkeypatch):
    monkeypatch.setenv("TUNE_CACHE_DIR", ".")
    assert (cache_folder(), mode(cache_folder())) == (Path("tunefleet-cache").absolute(), 0o700)
    Path("mine/tunefleet-cache/builds").mkdir(parents=True)
    monkeypatch.setenv("TUNE_CACHE_DIR", "mine")
    with pytest.raises(tunefleet.TuneError, match="did not write"):
        cache_folder()


@pytest.mark.slow
def test_a_report_replaces_only_a_report_unless_it_is_told_to(tmp_path):
    pretend(write_tiled(tmp_path), by_size)
    Path("report.html").write_text("mine")
    with pytest.raises(tunefleet.InputError, match="did not write it"):
        tunefleet.report()
    tunefleet.report(output="report.html").chmod(0o600)
    assert mode(tunefleet.report()) == 0o600


@pytest.mark.slow
def test_an_export_replaces_no_file_of_any_workload_or_of_the_store(tmp_path):
    path = write_tiled(tmp_path)
    Path("old.csv").write_text("2")
    path.write_text('files = "old.csv"\n' + path.read_text())
    pretend(path, by_size)
    Path("other").mkdir()
    pretend(write_tiled(Path("other"), "other"), by_size)
    Path("new.csv").write_text("3")
    path.write_text(path.read_text().replace('"old.csv"', '["new.csv"'))
    os.link("old.csv", "link.csv")
    for name in ("old.csv", "new.csv", "link.csv", "tiled.cl", "tune-results/trials/schema.parquet"):
        before = Path(name).read_bytes()
        for subject in ("tiled", "other"):
            with pytest.raises(tunefleet.InputError, match="own files"):
                tunefleet.export(subject, name, format="csv")
        assert Path(name).read_bytes() == before
    Path("trials.csv").write_text("an earlier export")
    assert tunefleet.export("tiled", "trials.csv") == Path("trials.csv").read_bytes()


@pytest.mark.parametrize("private", ["w/tiled.py", "w"])
def test_a_small_private_file_stays_private_and_the_job_still_has_it(private):
    Path("w").mkdir()
    path = write_tiled(Path("w"))
    Path(private).chmod(0o700)
    pretend(path, by_size)
    assert not open_copies(b"def tiled(n)")
    path.unlink()
    assert tunefleet.best("tiled", device="alpha").exact


def test_arrays_from_python_are_private():
    x, source = np.arange(64, dtype="f"), "__kernel void f(__global float *x) {}"
    pretend(tunefleet.build_workload(source, "f", {"x": x}, {"V": [1]}, in_place="x", global_size=1), lambda *_: 1.0)
    assert not open_copies(x.tobytes())


def test_a_private_strategy_stays_private(tmp_path):
    lines = [
        "import tunefleet",
        "class Mine(tunefleet.Strategy):",
        "    def propose(self): return next(vars(self).setdefault('left', iter(self.space)), None)",
    ]
    Path("mine.py").write_text("\n".join([*lines, "# secret"]))
    Path("mine.py").chmod(0o600)
    job = pretend(write_tiled(tmp_path), by_size, strategy="mine.py:Mine")
    assert job.studies[0].trials == 8 and not open_copies(b"# secret") and "secret" not in str(Store().rows("jobs"))
    assert tunefleet.best("tiled", device="alpha").exact


def test_who_may_read_a_copy(tmp_path):
    (file := Path("file")).touch()
    for bits, readers in [(0o644, EVERYONE), (0o640, Readers(0o640, file.stat().st_gid)), (0o604, OWNER)]:
        file.chmod(bits)
        assert readers_of(file, tmp_path / "store") == readers


def test_a_job_keeps_only_the_headers_that_could_be_included(tmp_path):
    path = write_workload(tmp_path, ["GOOD"], "c", space="")
    path.write_text(path.read_text().replace("parameters = {", """parameters = { H = ['"a.h"'], TEXT = ['"no1"'],"""))
    for name in ("a.h", "b.h", "c.h", "d.h", "e.h", "no1", "no2", "no3", "no4", "no5", "no6"):
        Path(name).touch()
    Path("later.h").write_text('#define LATER "c.h"\n#define UNUSED "no2"')
    Path("kernel.c").write_text("""#include H
        #define PICK OTHER
        #define OTHER "b.h"
        #include PICK // or "no3"
        #include "later.h"
        #include LATER
        #define QUOTE(path) #path
        #define EXPAND(path) QUOTE(path)
        #define HERE .
        #include EXPAND(HERE/e.h)
        /*
        #include "no4"
        */
        #if 0
        #include "no5"
        #else
        #include "d.h"
        #endif
        const char *name = "no6";""")
    assert set(tunefleet.load_workload(path).kernel.files) == {"kernel.c", "later.h", "a.h", "b.h", "c.h", "d.h", "e.h"}


@pytest.mark.parametrize(
    "text",
    [
        "COPY (SELECT 1) TO 'mine.csv'",
        "EXPLAIN ANALYZE COPY (SELECT 1) TO 'mine.csv'",
        "ATTACH 'new.db'",
        "EXPORT DATABASE 'new'",
        "SET enable_external_access = true; COPY (SELECT 1) TO 'mine.csv'",
        "PRAGMA enable_profiling = 'json'; PRAGMA profiling_output = 'new.json'; SELECT 1",
    ],
)
def test_sql_writes_nothing_and_can_still_read_a_file(text):
    Path("mine.csv").write_text("a\n7\n")
    with pytest.raises(tunefleet.InputError):
        query(Store(), text, None)
    assert query(Store(), "FROM 'mine.csv'", None).to_pylist() == [{"a": 7}] and os.listdir() == ["mine.csv"]


def mounted(options, variable, *command):
    """Run `tune` with the folder that a variable names on a file system of its own."""
    script = f'mkdir disk && mount -t tmpfs -o {options},mode=700 none disk && {variable}=$PWD/disk exec "$@"'
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    return subprocess.run(["unshare", "-rm", "sh", "-c", script, "sh", *TUNE, *command], capture_output=True, text=True)


def test_a_cache_on_which_nothing_can_run_is_named(tmp_path):
    done = mounted("noexec", "TUNE_CACHE_DIR", "check", write_workload(tmp_path, ["GOOD"], "c"))
    assert done.returncode == 1 and "mounted noexec" in done.stderr and "Install" not in done.stderr


@pytest.mark.slow
def test_a_full_temporary_folder_is_named(tmp_path):
    path = write_workload(tmp_path, ["GOOD"], "c")
    done = mounted("size=1m", "TMPDIR", "submit", path, "--no-ray", "--workers=1", "--problem=n=1e6")
    assert done.returncode == 1 and "/disk cannot take the inputs" in done.stdout + done.stderr
    assert "No config is correct" not in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("command", [["jobs"], ["best", "gemm"]])
def test_a_missing_bucket_is_not_an_empty_store(minio, command):
    assert "there is no bucket 'nowhere'" in tune(*command, "--store=s3://nowhere/x", code=1).stderr
