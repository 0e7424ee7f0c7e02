import pytest

from tunefleet.devices.compile.joint_source import JointSource

DEFINES = {"A": "1", "B": "2", "KIND_X": "3"}


def variants(text, **headers):
    return JointSource({"k.c": text, **{f"{name}.h": each for name, each in headers.items()}}, ["run"])


@pytest.mark.parametrize(
    ("text", "used"),
    [
        ('int run() { return A; } // B\nchar *s = "B";', "A"),
        ("#pragma unroll B\n", "B"),
        ('_Pragma("unroll B")', "B"),
        ("#define PICK(x) KIND_##x\nint i = PICK(X);", "KIND_X"),
        ("int i = KIND\\\n_X;", "KIND_X"),
        ("#include <somebody/elses.h>\n", "A B KIND_X"),
    ],
)
def test_only_parameters_that_can_reach_the_code_tell_builds_apart(text, used):
    assert list(variants(text).used(DEFINES, [])) == used.split()


def test_parameters_reach_the_code_through_headers_flags_and_each_other():
    assert list(variants('#include "own.h"', own="int i = B;").used(DEFINES, [])) == ["B"]
    assert list(variants("int i = C;").used(DEFINES, ["-DC=A"])) == ["A"]
    assert list(variants("int i = A;").used({"A": "B + 1", "B": "2", "C": "3"}, [])) == ["A", "B"]


@pytest.mark.parametrize(
    "text",
    [
        '#pragma GCC optimize("O0")',
        "#pragma pack(1)",
        "#pragma once",
        "int i = __COUNTER__;",
        "__attribute__((constructor)) void start(void) {}",
        "#include <somebody/elses.h>",
        "#define NDEBUG\n#include <assert.h>",
    ],
)
def test_sources_in_which_one_config_could_change_another_are_not_joined(text):
    assert variants("#include <immintrin.h>\n#pragma unroll\n").can_join(DEFINES, [])
    assert not variants(text).can_join(DEFINES, [])
