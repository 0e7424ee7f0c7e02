from pathlib import Path

import pytest
import tomli_w
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from mangling import mangled_document
from programs import write_command, write_script

from tunefleet.core.errors import InputError
from tunefleet.workloads.checkable import require_checkable
from tunefleet.workloads.commands import executables_in
from tunefleet.workloads.data_files import with_only_files_of
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.readers.load import load_workload, restore_workload
from tunefleet.workloads.spaces import build_space, default_config


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"run": "./bench {V}"}, "command.run: give a list of words"),
        ({"run": []}, "command.run"),
        ({"run": ["./bench", "{W}"]}, "unknown name {W}"),
        ({"expct": "ok"}, "Did you mean 'expect'"),
        ({"expect": None}, "nothing tells a wrong run"),
        ({"expect": "(ok)?"}, "would check nothing"),
        ({"expect": "ok("}, "command.expect: this is not a regular expression"),
        ({"metrics": {"size": r"\d+"}}, "metrics.size: put the number in brackets"),
        ({"metrics": {"time_ms": "(.)"}, "format": "google-benchmark"}, "Give one of the two"),
        ({"format": "catch2"}, "google-benchmark"),
        ({"outputs": ["../mine.txt"]}, "must lie in the folder"),
        ({"outputs": ["/tmp/mine.txt"]}, "must lie in the folder"),
        ({"outputs": ["bench"], "files": ["bench"]}, "bench is an output"),
        ({"files": ["src/*.c"]}, "no file has a name like 'src/*.c'"),
        ({"files": ["bensh"]}, "Did you mean 'bench'"),
        ({"env": {"A=B": "1"}}, "cannot be the name of a variable"),
        ({"env": {"A\0": "1"}}, "cannot be the name of a variable"),
        ({"expect": "(?a)(?u)ok"}, "command.expect: this is not a regular expression"),
        ({"tables": {"kernel": {"source": "k.c"}}}, "kernel: this is for kernels"),
        ({"tables": {"check": {"rtol": 0.1}}}, "check.rtol: a command is checked by"),
    ],
)
def test_a_mistake_is_named(keys, message):
    with pytest.raises(InputError) as caught:
        require_checkable(load_workload(write_command(**keys)))
    assert message in str(caught.value)


def test_values_reach_the_words_as_they_are_written_and_other_braces_stay():
    values = ["true", "007", "http://a/b", ""]
    workload = load_workload(write_command(values=values, run=["x", "{V}", "${HOME}", "{{V}}", "a{2}"]))
    plans = [Instance(workload, {}).plan({"V": value}) for value in workload.space.parameters["V"]]
    assert [plan.launches[0].command["run"] for plan in plans] == [["x", v, "${HOME}", "{V}", "a{2}"] for v in values]


def test_it_takes_in_what_is_listed_or_named_and_a_stored_copy_is_the_same_workload():
    Path("src/deep").mkdir(parents=True)
    for name in ("src/a.c", "src/deep/b.h", "in.txt", "one.dat", "two.dat", "out.bin", "other.txt", "helper.py"):
        Path(name).write_text("")
    Path("main.py").write_text("import helper")
    Path("src/a.c").chmod(0o755)
    run = ["./bench", "main.py", "--in=in.txt", "{V}.dat", "out.bin"]
    workload = load_workload(write_command(values=["one"], run=run, files=["src"], outputs=["out.bin"]))
    named = {"bench", "main.py", "helper.py", "in.txt", "one.dat"}
    assert set(workload.kernel.files) == named | {"src/a.c", "src/deep/b.h"}
    restored = restore_workload(workload.bundle.files, workload.entry, "")
    assert restored.source_hash == workload.source_hash
    assert executables_in(restored.bundle) == {"bench", "src/a.c"}


@pytest.mark.parametrize(
    ("word", "tables"),
    [
        ("data/{m}.mtx", {}),
        ("--in=data/{name}.mtx", {"derived": {"name": "m"}}),
        ("data/{V}.mtx", {"space": {"parameters": {"V": "[m, 'absent']"}}}),
    ],
)
def test_a_job_has_only_the_files_that_its_values_name_and_others_change_no_hash(word, tables):
    Path("data/deep").mkdir(parents=True)
    for name in ("a.mtx", "b.mtx", "secret.mtx", "x.h", "deep/y.h"):
        Path("data", name).write_text(name)
    path = write_command(tables={"problem": {"m": "a"}} | tables, run=["./bench", word], files=["./data/**/*.h"])

    def fingerprint(workload):
        return Instance(workload, {"m": "b"}).fingerprint("", {})

    job = with_only_files_of(load_workload(path), [{"m": "b"}])
    assert job.bundle.files.keys() == {"work.toml", "bench", "data/x.h", "data/deep/y.h", "data/b.mtx"}
    Path("data/new.mtx").touch()
    Path("data/a.mtx").write_text("edited")
    restored = restore_workload(job.bundle.files, job.entry, "")
    assert fingerprint(job) == fingerprint(restored) == fingerprint(load_workload(path))
    Path("data/b.mtx").write_text("edited")
    assert fingerprint(load_workload(path)) != fingerprint(job)


def test_an_old_copy_of_what_the_build_makes_stays_behind():
    write_script("build.sh", "")
    assert load_workload(write_command(build=["./build.sh", "bench"])).kernel.files == ("build.sh",)


def test_the_hash_follows_the_program_and_the_command_but_not_the_lists():
    def hash_of(*arguments, **keys):
        return load_workload(write_command(*arguments, **keys)).source_hash

    changes = [hash_of("echo ok; :"), hash_of(expect="o"), hash_of(env={"A": "1"}), hash_of(run=["./bench"])]
    assert len({hash_of(), *changes}) == 5
    assert hash_of(values=["b", "c"]) == hash_of()


def command_in_memory(document):
    return restore_workload({"w.toml": tomli_w.dumps(document).encode()}, "w.toml", "w.toml")


@settings(max_examples=50)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=8))
def test_any_value_stays_one_word(value):
    command = {"run": ["x", "{V}", "--v={V}"], "env": {"E": "{V}"}}
    workload = command_in_memory({"command": command, "space": {"parameters": {"V": [value]}}})
    (listed,) = workload.space.parameters["V"]
    bound = Instance(workload, {}).plan({"V": listed}).launches[0].command
    assert bound == {"build": [], "run": ["x", value, f"--v={value}"], "env": {"E": value}}


COMMAND = {
    "run": ["./bench", "{V}"],
    "build": ["make", "N={n}"],
    "env": {"A": "{V}"},
    "metrics": {"time_ms": r"took (\S+)"},
    "expect": "^ok {n}$",
    "outputs": ["out-{n}.bin"],
}


@example({"command": COMMAND, "problem": {"n": 4}, "space": {"parameters": {"V": ["\0"]}}})
@settings(max_examples=50)
@given(mangled_document({"command": COMMAND, "problem": {"n": 4}, "space": {"parameters": {"V": [1, "a"]}}}))
def test_a_damaged_command_gives_words_or_an_error_that_names_the_file(document):
    assume("None" not in repr(document))  # TOML has no null.
    try:
        workload = command_in_memory(document)
        instance = Instance(workload, dict(workload.problem))
        config, _ = default_config(instance, build_space(instance))
        words = instance.plan(config).launches[0].command["run"]
    except InputError as error:
        assert "w.toml" in str(error)
    else:
        assert words and all(isinstance(word, str) and "\0" not in word for word in words)
