"""The commands that build and run host code, as the environment names them."""

import os
import shlex
import shutil

_USUAL_COMPILERS = ("cc", "gcc", "clang")


def c_compiler() -> list[str]:
    if named := shlex.split(os.environ.get("CC", "")):
        return named
    installed = [name for name in _USUAL_COMPILERS if shutil.which(name)]
    return installed[:1] or ["cc"]


def emulator() -> list[str]:
    """Return the command that runs what a cross compiler builds, if there is one."""
    return shlex.split(os.environ.get("TUNE_C_EMULATOR", ""))
