"""The commands that build and run host code, as the environment names them."""

import contextlib
import os
import shlex
import shutil
import subprocess

VARIABLES = {"c": "CC", "c++": "CXX", "fortran": "FC"}
_USUAL_COMPILERS = {"c": ("cc", "gcc", "clang"), "c++": ("c++", "g++", "clang++"), "fortran": ("gfortran", "flang")}
_COMPILERS_PROPER = ("cc1", "cc1plus", "f951", "clang")


def usual_compiler(language: str) -> list[str]:
    if named := shlex.split(os.environ.get(VARIABLES[language], "")):
        return named
    installed = [name for name in _USUAL_COMPILERS[language] if shutil.which(name)]
    return installed[:1] or [_USUAL_COMPILERS[language][0]]


def emulator() -> list[str]:
    """Return the command that runs what a cross compiler builds, if there is one."""
    return shlex.split(os.environ.get("TUNE_C_EMULATOR", ""))


def ask(compiler: list[str], *options: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [*compiler, *options], capture_output=True, text=True, errors="replace", timeout=30, check=True
    )


def version_of(compiler: list[str]) -> str:
    return ask(compiler, "--version").stdout.partition("\n")[0].strip()


def programs_of(compiler: list[str]) -> list[str]:
    """Return the files of a compiler's command, and of the programs that do its work even behind a wrapper."""
    names = [word for word in compiler if not word.startswith("-")]
    for proper in _COMPILERS_PROPER:
        with contextlib.suppress(subprocess.SubprocessError):
            path = ask(compiler, f"-print-prog-name={proper}").stdout.strip()
            if os.path.isabs(path):
                names.append(path)
    return list(filter(None, map(shutil.which, names)))
