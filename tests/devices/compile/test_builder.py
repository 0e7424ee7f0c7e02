"""Joint builds, the build cache and compiling ahead, with real compilers."""

import json
import os
import time
from contextlib import closing
from pathlib import Path

import kernels
import numpy as np
import pytest
from kernels import EACH, write_workload
from native_calls import Y, write

import tunefleet
from tunefleet.backends.native.backend import NativeBackend
from tunefleet.backends.native.devices import host_device
from tunefleet.devices.backend import Context, Reuse
from tunefleet.devices.compile.builder import Builder
from tunefleet.devices.compile.cache import BuildCache, Built
from tunefleet.devices.compile.compiler import Compiled
from tunefleet.devices.deadline import StepWatch
from tunefleet.storage.store import Store
from tunefleet.workloads.instance import Instance

joining = pytest.mark.parametrize("language", ["opencl", "c"], indirect=True)
HELPERS = """
#ifndef FACTOR
#define FACTOR (V == THRICE ? 3 : 2)
#endif
typedef struct pair { float a, b; } pair_t;
enum { NONE, ONE };
static inline float scaled(float v) { pair_t p = {v, FACTOR}; return p.a * p.b * ONE; }
"""
LOGGING_COMPILER = """
import os
from tunefleet.devices.compile.builder import Builder

compile = Builder._compile

def logged(self, artifact, text, *rest):
    with open(os.path.join(os.path.dirname(__file__), "builds"), "a") as log:
        print(max(1, text.count('1 "@tunefleet') // 3), *os.sched_getaffinity(0), file=log)
    return compile(self, artifact, text, *rest)

Builder._compile = logged
"""


@pytest.fixture
def builds(tmp_path, monkeypatch):
    """Gives, for each run of a compiler so far, how many configs it built and the CPUs that it could use."""
    (tmp_path / "sitecustomize.py").write_text(LOGGING_COMPILER)
    (tmp_path / "builds").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("TUNE_CACHE_DIR", str(tmp_path / "cache"))
    return lambda: [list(map(int, line.split())) for line in (tmp_path / "builds").read_text().splitlines()]


def with_helpers(path):
    (source,) = path.parent.glob("kernel.*")
    source.write_text(source.read_text().replace("#define GLOBAL", HELPERS + "#define GLOBAL"))
    return path


def prepare(rig, names):
    return rig.supervisor.prepare(*rig.study_state.preparation([{"V": name} for name in names], singles=False))


@pytest.mark.slow
@joining
def test_configs_share_a_build_and_each_keeps_its_own_fate(new_rig, language, tmp_path, builds):
    scaled = f"{EACH} y[i] = scaled(x[i]);"
    faulty = {name: kernels.BODIES[name] for name in ("SYNTAX", "NULL_WRITE")}
    bodies = {"TWICE": scaled, "THRICE": scaled, **faulty, "AGAIN": scaled, "LAST": kernels.GOOD}
    path = with_helpers(write_workload(tmp_path, bodies, language))
    with new_rig() as rig:
        trial = rig.open(path)
        prepare(rig, bodies)
        assert [each[0] for each in builds()] == [6, 5]
        assert [trial(name).status for name in ("TWICE", "AGAIN", "LAST")] == ["ok"] * 3
        assert len(builds()) == 2
        results = {name: trial(name) for name in ("THRICE", *faulty)}
    assert [each.status for each in results.values()] == ["wrong_result", "compile_error", "crashed"]
    assert kernels.line_of(path, faulty["SYNTAX"], language) + ":" in results["SYNTAX"].message
    assert "@" not in results["SYNTAX"].message
    assert [each[0] for each in builds()[2:]] == [1, 1, 1], "a failure is judged on a build of its own"


def test_configs_that_share_a_lock_do_not_keep_each_other_out_of_a_build(tmp_path):
    cache = BuildCache(tmp_path)
    with cache.lock("bbb1", 0), cache.lock_free(["aaa1", "bbb1", "aaa2"]) as free:
        assert free == ["aaa1", "aaa2"]


@pytest.mark.slow
@joining
def test_a_source_that_cannot_be_joined_falls_back_to_single_builds(new_rig, language, tmp_path, builds):
    path = write_workload(tmp_path, ["GOOD", "ALSO_GOOD"], language)
    (source,) = tmp_path.glob("kernel.*")
    source.write_text("#define MAKE(name) int name##_made(void) { return 1; }\nMAKE(hidden)\n" + source.read_text())
    with new_rig() as rig:
        trial = rig.open(path)
        prepare(rig, ["GOOD", "ALSO_GOOD"])
        assert trial("GOOD").ok and trial("ALSO_GOOD").ok
    assert [each[0] for each in builds()] == [2, 1, 1]


@joining
@pytest.mark.slow
def test_the_same_code_is_built_once_for_all_sizes_workers_and_unused_parameters(language, tmp_path, builds):
    path = write_workload(tmp_path, ["GOOD"], language)
    path.write_text(path.read_text().replace("parameters = {", "parameters = { UNUSED = [1, 2, 3],"))
    job = tunefleet.submit(path, {"n": [100, 200]}, ray=False, device="cpu")
    assert [study.statuses for study in job.studies] == [{"ok": 3}] * 2
    # A finalist is built afresh, but only once in each worker's child, however many finals it is in.
    assert 2 <= len(builds()) <= 1 + len({row["worker"] for row in Store().rows("trials", phase="final")})


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
@pytest.mark.slow
def test_spare_cores_compile_for_a_gpu(tmp_path, builds, monkeypatch):
    monkeypatch.setenv("TUNE_LOGICAL_GPUS", "1")
    bodies = {f"V{number}": kernels.GOOD + f"if (n < 0) *y = {number};" for number in range(6)}
    bodies |= {name: kernels.BODIES[name] for name in ("NULL_WRITE", "ALSO_GOOD")}
    cpus = set()

    def watch(progress):
        cpus.update(cpu for worker in progress.workers for cpu in worker.cpus)

    job = tunefleet.submit(write_workload(tmp_path, bodies), ray=False, strategy="exhaustive", on_progress=watch)
    assert (job.studies[0].device, job.studies[0].statuses) == ("Logical GPU", {"ok": 7, "crashed": 1})
    assert sum(count for count, *where in builds() if not cpus & set(where)) >= 2
    assert list(Path("cache/tunefleet-cache/builds").glob("*.bin"))


def test_the_cache_drops_what_was_used_longest_ago(tmp_path):
    cache = BuildCache(tmp_path)
    new, old, oldest = (letter * 24 for letter in "abc")
    (stranger := cache.folder / "release.bin").write_bytes(bytes(1 << 20))
    os.utime(stranger, (0, 0))
    for age, key in enumerate([new, old, oldest]):
        cache.write(key, bytes(1 << 20))
        cache.note(key, Built(key))
        for name in (key, f"{key}.json"):
            os.utime(cache.folder / name, (time.time() - 1000 * (age + 1),) * 2)
    assert cache.find(oldest)
    cache.trim(5 << 19)
    assert [bool(cache.find(key)) for key in (new, old, oldest)] == [True, False, True]
    assert stranger.exists()


@pytest.mark.parametrize("language", ["c"], indirect=True)
def test_unpacked_sources_are_dropped_too_and_come_back_when_needed(new_rig, tmp_path, builds, monkeypatch):
    root = Path("cache/tunefleet-cache")
    with new_rig() as rig:
        measure = rig.open(write_workload(tmp_path, ["GOOD"], "c"))
        assert measure("GOOD").ok and list(root.glob("sources/*"))
        monkeypatch.setattr("tunefleet.devices.compile.cache._IN_USE_S", 0)
        BuildCache(root).trim(0)
        assert not list(root.glob("sources/*"))
        assert measure("GOOD").ok and list(root.glob("sources/*/files"))


@pytest.mark.slow
def test_a_damaged_cache_entry_is_built_again(new_rig, tmp_path, builds, language):
    path = write_workload(tmp_path, ["GOOD"], language)
    for _ in range(2):
        with new_rig() as rig:
            assert rig.open(path)("GOOD").ok
        for note in Path("cache/tunefleet-cache/builds").glob("*.json"):
            note.with_name(json.loads(note.read_text())["artifact"]).unlink()
    assert len(builds()) == 2


class Recorder:
    """A compiler that only notes what it is given."""

    target = "recorder"

    def __init__(self, cache, reads_as_c):
        self.reads_as_c = reads_as_c
        self.texts = []
        self._cache = cache

    def options(self, sources, plan):
        return ()

    def tail(self, sources, plan, suffix):
        return ""

    def compile(self, artifact, text, options):
        self.texts.append(text)
        self._cache.write(artifact, b"")
        return Compiled(True, "")


@pytest.mark.parametrize(("reads_as_c", "runs"), [(True, 1), (False, 4)])
def test_only_a_compiler_that_reads_as_c_has_its_configs_joined_or_taken_for_the_same(tmp_path, reads_as_c, runs):
    # In Fortran, `//` joins two strings.
    source = "void run(float *y) { *y = A; } // B"
    arguments = {"y": np.zeros(1, np.float32)}
    workload = tunefleet.build_workload(
        source, "run", parameters={"A": [1, 2], "B": [1, 2]}, arguments=arguments, outputs="y"
    )
    plans = [Instance(workload, {}).plan({"A": a, "B": b}) for a in (1, 2) for b in (1, 2)]
    cache = BuildCache(tmp_path)
    compiler = Recorder(cache, reads_as_c)
    with closing(StepWatch()) as watch:
        builder = Builder(compiler, cache, watch)
        builder.prepare(plans, limit_s=1)
        for plan in plans:
            builder.build(plan, Reuse.ANY)
    assert len(compiler.texts) == runs


def test_a_config_counts_as_joined_if_any_of_its_builds_is(tmp_path):
    source = "void run(float *y) { *y = U + PART; }"
    launches = "[[launch]]\ndefines.PART = 1\n[[launch]]\ndefines.PART = 2"
    workload = tunefleet.load_workload(write("k.c", source, arguments=[Y], rest=launches))
    plans = [Instance(workload, {}).plan({"U": u}) for u in (2, 3)]
    with closing(StepWatch()) as watch:
        backend = NativeBackend(host_device("c"), Context(tmp_path, watch, 1, "c"))
        first_parts = [plan.builds()[0][0] for plan in plans]
        backend.prepare(first_parts, limit_s=60)
        backend.build(plans[0], Reuse.ANY).close()
        assert watch.joined


def test_a_finalist_is_built_afresh_once_for_all_the_problems_that_share_its_code(tmp_path):
    arguments = {"y": np.zeros(1, np.float32)}
    source = "void run(float *y) { *y = A; }"
    workload = tunefleet.build_workload(source, "run", parameters={"A": [1, 2]}, arguments=arguments, outputs="y")
    first, second = (Instance(workload, {}).plan({"A": a}) for a in (1, 2))
    cache = BuildCache(tmp_path)
    compiler = Recorder(cache, reads_as_c=True)
    steps = [(first, Reuse.ALONE), (first, Reuse.RECENT), (first, Reuse.RECENT), (second, Reuse.RECENT)]
    runs = []
    with closing(StepWatch()) as watch:
        builder = Builder(compiler, cache, watch)
        for plan, reuse in [*steps, (first, Reuse.NONE)]:
            builder.build(plan, reuse)
            runs.append(len(compiler.texts))
    assert runs == [1, 2, 2, 3, 4]
