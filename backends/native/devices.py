"""The host's processor, as a language's compiler on this node sees it."""

import contextlib
import itertools
import os
import platform
import re
import shutil
import subprocess
from dataclasses import replace

from tunefleet.backends.native.toolchain import ask, usual_compiler, version_of
from tunefleet.devices.device import Device
from tunefleet.devices.host.cpu import cpu_facts, cpu_name
from tunefleet.storage.device_classes import plain_driver
from tunefleet.workloads.digests import digest
from tunefleet.workloads.facts import DeviceFacts
from tunefleet.workloads.languages import ANY_COMPILER

_LIST_MACROS = ("-v", "-dM", "-E", "-x", "c", os.devnull)
_EMULATED_FEATURES = {"aarch64": ("asimd", "neon"), "x86_64": ("sse", "sse2")}


def host_device(language: str) -> Device:
    """A workload that names its compiler gets the bare processor, on which C must work for our own tools."""
    if language == ANY_COMPILER:
        return replace(host_device("c"), language=language, driver=ANY_COMPILER)
    compiler = usual_compiler(language)
    try:
        version = version_of(compiler)
        architecture = ask(compiler, "-dumpmachine").stdout.partition("-")[0]
    except (OSError, subprocess.SubprocessError) as error:
        fault = f"{compiler[0]} cannot be run: {error}"
        return Device(language, "host", compiler[0], DeviceFacts(name=cpu_name()), fault)
    facts = cpu_facts()
    if architecture in _EMULATED_FEATURES and architecture != platform.machine():
        facts = cpu_facts(f"emulated {architecture}", _EMULATED_FEATURES[architecture])
    driver = plain_driver(" ".join([version, *compiler[1:]]))
    return Device(language, "host", driver + _hidden_options(compiler), facts)


def _hidden_options(compiler: list[str]) -> str:
    """A script may pass options that its compiler's version does not show. The predefined macros show most of them."""
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        with open(shutil.which(compiler[0]) or compiler[0], "rb") as file:
            if file.read(2) != b"#!":
                return ""
        through_script = ask(compiler, *_LIST_MACROS)
        found = re.search(r"^COLLECT_GCC=(.+)|^InstalledDir: (.+)", through_script.stderr, re.MULTILINE)
        if not found:
            return ""
        real_compiler = found[1] or f"{found[2]}/clang"
        options = itertools.dropwhile(lambda word: not word.startswith("-"), compiler[1:])
        direct = ask([real_compiler, *options], *_LIST_MACROS)
        macros = sorted(through_script.stdout.splitlines())
        if macros != sorted(direct.stdout.splitlines()):
            return f" with the macros {digest(macros)[:6]}"
    return ""
