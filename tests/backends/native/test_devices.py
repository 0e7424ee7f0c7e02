"""What a device class says of a compiler behind a script."""

from pathlib import Path

import pytest

from tunefleet.backends.native.devices import host_device
from tunefleet.backends.native.toolchain import VARIABLES


@pytest.mark.parametrize(
    ("language", "compiler", "options"),
    [
        ("c++", "g++", ["-std=c++20", "-fno-exceptions", "-fno-elide-constructors"]),
        ("c++", "clang++", ["-fno-rtti", "-fno-elide-constructors"]),
        ("fortran", "gfortran", ["-fdefault-real-8", "-fdefault-integer-8"]),
    ],
)
def test_a_script_has_its_compilers_class_unless_it_adds_options(language, compiler, options, monkeypatch):
    def class_of(command):
        monkeypatch.setenv(VARIABLES[language], command)
        return host_device(language).device_class

    def class_of_script(option):
        Path("script").write_text(f'#!/bin/sh\nexec {compiler} {option} "$@"\n')
        Path("script").chmod(0o755)
        return class_of("./script")

    plain = class_of(compiler)
    assert class_of_script("") == plain
    assert len({plain, *map(class_of_script, options)}) == 1 + len(options)
