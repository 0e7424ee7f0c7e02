"""The host's processor, as the C compiler of this node sees it."""

import contextlib
import itertools
import os
import platform
import re
import shutil
import subprocess

from tunefleet.devices.device import Device
from tunefleet.devices.host.cpu import cpu_features, cpu_name, cpu_vendor
from tunefleet.devices.host.environment import c_compiler
from tunefleet.storage.device_classes import plain_driver
from tunefleet.workloads.model import DeviceFacts, digest

INSTALL_COMPILER = "Install gcc or clang, as with `sudo apt-get install gcc`, or set CC to one."


def c_device() -> Device:
    compiler, name, features = c_compiler(), cpu_name(), cpu_features()
    try:
        version, target = (
            subprocess.run([*compiler, option], capture_output=True, text=True, timeout=30, check=True).stdout
            for option in ("--version", "-dumpmachine")
        )
    except (OSError, subprocess.SubprocessError) as error:
        return Device("c", "host", compiler[0], DeviceFacts(name=name), f"{compiler[0]} cannot be run: {error}")
    if (architecture := target.partition("-")[0]) in {"aarch64", "x86_64"} - {platform.machine()}:
        name, features = f"emulated {architecture}", ("asimd", "neon") if architecture == "aarch64" else ("sse", "sse2")
    width = 16 if "avx512f" in features else 8 if "avx" in features else 4
    facts = DeviceFacts("cpu", name, cpu_vendor(), vector_width=width, features=features)
    driver = plain_driver(" ".join([version.partition("\n")[0].strip(), *compiler[1:]]))
    return Device("c", "host", driver + _hidden_options(compiler), facts)


def _hidden_options(compiler: list[str]) -> str:
    """A script may pass options that its compiler's version does not show. The predefined macros show most of them."""
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        with open(shutil.which(compiler[0]) or compiler[0], "rb") as file:
            if file.read(2) != b"#!":
                return ""
        macros, told = _preprocess(compiler)
        if found := re.search(r"^COLLECT_GCC=(.+)|^InstalledDir: (.+)", told, re.MULTILINE):
            options = itertools.dropwhile(lambda word: not word.startswith("-"), compiler[1:])
            if macros != _preprocess([found[1] or f"{found[2]}/clang", *options])[0]:
                return f" with the macros {digest(macros)[:6]}"
    return ""


def _preprocess(compiler: list[str]) -> tuple[list[str], str]:
    command = [*compiler, "-v", "-dM", "-E", "-x", "c", os.devnull]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=30, check=True)
    return sorted(done.stdout.splitlines()), done.stderr
