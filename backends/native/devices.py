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

_PREPROCESSED_AS = {"c": "c", "c++": "c++", "fortran": "f95-cpp-input"}
_CODE_OPTION = re.compile(r"(?<= )-(?:f|m|O|std=)\S*")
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
    return Device(language, "host", driver + _hidden_options(compiler, language), facts)


def _hidden_options(compiler: list[str], language: str) -> str:
    """A script may pass options that its compiler's version does not show, so it is set beside that compiler.

    The predefined macros show most of C's options, but few of C++'s and hardly any of Fortran's. Those are read from
    the commands that the compiler says it runs.
    """
    question = ("-v", "-w", "-dM", "-E", "-x", _PREPROCESSED_AS[language], os.devnull)
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        with open(shutil.which(compiler[0]) or compiler[0], "rb") as file:
            if file.read(2) != b"#!":
                return ""
        through_script = ask(compiler, *question)
        found = re.search(r"^COLLECT_GCC=(.+)|^InstalledDir: (.+)", through_script.stderr, re.MULTILINE)
        if not found:
            return ""
        real_compiler = found[1] or os.path.join(found[2], "flang" if language == "fortran" else "clang")
        options = itertools.dropwhile(lambda word: not word.startswith("-"), compiler[1:])
        direct = ask([real_compiler, *options], *question)
        hidden = ""
        macros = sorted(through_script.stdout.splitlines())
        if macros != sorted(direct.stdout.splitlines()):
            hidden += f" with the macros {digest(macros)[:6]}"
        differing = set(_CODE_OPTION.findall(through_script.stderr)) ^ set(_CODE_OPTION.findall(direct.stderr))
        if differing and language != "c":
            hidden += f" with the options {digest(sorted(differing))[:6]}"
        return hidden
    return ""
