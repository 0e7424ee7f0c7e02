import os
from pathlib import Path

import pytest
from repositories import commit, git
from stores import write_tiled

from tunefleet.workloads.checkout import read_checkout
from tunefleet.workloads.readers.load import load_workload


@pytest.fixture(autouse=True)
def _workload():
    Path("k*").mkdir()
    write_tiled(Path("k*"))
    Path("k*/notes").write_text("beside the workload")
    Path("kin").write_text("elsewhere in the repository")


def seen(path="k*/tiled.toml", store="k*/results"):
    checkout = read_checkout(load_workload(path))
    return checkout.commit, checkout.branch, checkout.is_dirty(store)


def test_no_repository_no_commit_a_branch_a_detached_head_a_worktree_and_no_git(monkeypatch):
    assert seen() == (None, None, None)
    git("init", "--initial-branch=main")
    assert seen() == (None, "main", True)
    first = commit(".")
    assert seen() == (first, "main", False)
    git("worktree", "add", "-b", "fix/it", "other")
    git("commit", "--allow-empty", "--message=more", folder="other")
    assert seen("other/k*/tiled.toml") == (git("rev-parse", "fix/it"), "fix/it", False)
    git("checkout", "--detach")
    monkeypatch.setenv("GIT_DIR", os.path.abspath(".git/worktrees/other"))  # As in a hook.
    assert seen() == (first, None, False)
    monkeypatch.setenv("PATH", "")
    assert seen() == (None, None, None)


@pytest.mark.parametrize(
    ("file", "is_dirty"),
    [("k*/tiled.cl", True), ("k*/notes", True), ("kin", False), ("k*/report.html", False), ("k*/results/row", False)],
)
def test_what_makes_it_dirty(file, is_dirty):
    Path("k*/results").mkdir()
    Path("k*/results/row").touch()
    commit(".")
    with open(file, "a") as opened:
        opened.write("\n")
    assert seen()[2] is is_dirty


def test_an_untracked_file_of_the_workload_makes_it_dirty_even_inside_the_store():
    commit(":(literal)k*/tiled.toml", ":(literal)k*/tiled.py")
    assert seen(store="k*")[2] is True


@pytest.mark.parametrize("setting", ["core.fsmonitor", "filter.a.b.clean", "filter.a.b.process", "hook"])
def test_a_repository_gets_no_program_run_and_is_not_written(setting, tmp_path):
    Path(".gitattributes").write_text("*.cl filter=a.b\n")
    head = commit(".")
    program = tmp_path / ".git" / ("hooks/post-index-change" if setting == "hook" else "program")
    program.parent.mkdir(exist_ok=True)
    program.write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    program.chmod(0o755)
    if setting != "hook":
        git("config", setting, str(program))
    os.utime("k*/tiled.cl", (1, 1))
    index = Path(".git/index").read_bytes()
    assert seen() == (head, "main", False)
    assert not Path("ran").exists() and Path(".git/index").read_bytes() == index
    os.system("git status >/dev/null 2>&1")
    assert Path("ran").exists()


def test_a_repository_that_git_refuses_gives_a_warning():
    commit(".")
    Path(".git/config").write_text("[broken")
    with pytest.warns(UserWarning, match="does not record its commit: git says"):
        assert seen() == (None, None, None)
