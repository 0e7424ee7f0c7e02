"""Small command workloads whose program is a shell script."""

from pathlib import Path

import tomli_w


def write_script(path, text):
    Path(path).write_text(f"#!/bin/sh\n{text}\n")
    Path(path).chmod(0o755)


def write_command(script="echo ok", values=("a",), tables=None, **keys):
    """The script gets the value of `V` as `$1`. `keys` are those of [command], and None leaves one out."""
    write_script("bench", script)
    command = {"run": ["./bench", "{V}"], "expect": r"\bok"} | keys
    document = {
        "command": {key: value for key, value in command.items() if value is not None},
        "space": {"parameters": {"V": list(values)}},
    }
    Path("work.toml").write_text(tomli_w.dumps(document | (tables or {})))
    return Path("work.toml").absolute()
