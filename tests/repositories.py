"""Real git repositories, which know nothing of the user's own settings."""

import os
import subprocess

_ENVIRONMENT = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


def git(*words, folder="."):
    command = ["git", "-C", folder, "-c", "user.name=me", "-c", "user.email=me@example.com", *words]
    return subprocess.run(command, env=_ENVIRONMENT, capture_output=True, text=True, check=True).stdout.strip()


def commit(*paths):
    """Commit these files, in a new repository if there is none, and return the hash."""
    git("init", "--initial-branch=main")
    git("add", "--", *paths)
    git("commit", "--allow-empty", "--message=work")
    return git("rev-parse", "HEAD")
