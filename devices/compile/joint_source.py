"""Reads enough of a C-like source to tell which parameters it uses, and to join several configs into one build.

Joining gives each config's file-scope names a suffix, by macros. Where this reading misses a name, the compiler sees
it defined twice and the configs are built singly. Sources in which one config could silently change another are
never joined.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import PurePosixPath

from tunefleet.devices.compile.declarations import DIRECTIVE, NAME, file_scope_names
from tunefleet.workloads.includes import without_comments, without_strings

_STANDARD_HEADER = re.compile(
    r"(assert|complex|ctype|errno|fenv|float|inttypes|limits|math|omp|signal|std(align|arg|atomic|bool|def|int|io|lib)"
    r"|string|time|unistd|\w+intrin|arm_(neon|sve|fp16|acle))\.h"
)
_HARMLESS_PRAGMA = re.compile(
    r"\s*(unroll|nounroll|ivdep|omp (?!declare)|GCC (unroll|ivdep)|clang loop|OPENCL EXTENSION)"
)
_ACTS_ON_ALL = {"__COUNTER__", "constructor", "destructor", "ifunc", "__constructor__", "__destructor__", "section"}
_FORCED_INCLUDES = ("-include", "-imacros", "@")
_WHOLE_PROGRAM = ("-flto", "-fwhole")
_NEVER_RENAMED = {"struct", "union", "enum", "void", "char", "short", "int", "long", "float", "double", "unsigned"}

NEEDS_MACRO_STACK = """#pragma push_macro("TUNEFLEET_KEPT")
#define TUNEFLEET_KEPT
#pragma pop_macro("TUNEFLEET_KEPT")
#ifdef TUNEFLEET_KEPT
#error "this compiler ignores pop_macro"
#endif
"""
"""A joined text starts with this."""


class JointSource:
    """`files` maps the names of the sources and of all their own headers to their text."""

    def __init__(self, files: Mapping[str, str], functions: Collection[str]) -> None:
        texts = [without_comments(text) for text in files.values()]
        code = "\n".join(texts)
        own_headers = {PurePosixPath(name).name for name in files}
        included = {PurePosixPath(rest.strip().strip('<>"')).name for rest in _directives(code, "include")}
        self._system_headers = included - own_headers
        # A header that we cannot read, and that is not a standard one, may use any macro.
        self._is_opaque = not all(map(_STANDARD_HEADER.fullmatch, self._system_headers))

        quoted_pragmas = re.findall(r'_Pragma\s*\(\s*"(.*?)"\s*\)', code)
        self._words = _names_in([without_strings(code), *_directives(code, "^pragma$"), *quoted_pragmas])
        self._pastes = "##" in code

        self._macros = {name for rest in _directives(code, "^(define|undef)$") for name in NAME.findall(rest)[:1]}
        declared = {name for text in texts for name in file_scope_names(without_strings(text))}
        self._renamed = sorted({*functions, *declared} - self._macros - _NEVER_RENAMED)
        self._joinable = not self._is_opaque and not self._may_change_others(code, functions)

    def _may_change_others(self, code: str, functions: Collection[str]) -> bool:
        """Whether a config could act on those that it is joined with, or behave otherwise once it is renamed."""
        pragmas = _directives(code, "^pragma$") + re.findall(r'_Pragma\s*\(\s*"?(.*)', code)
        if self._words & _ACTS_ON_ALL or not all(map(_HARMLESS_PRAGMA.match, pragmas)):
            return True
        tested = _names_in(_directives(code, "if"))
        return bool(self._macros & set(functions) or tested & set(self._renamed))

    def used(self, defines: Mapping[str, str], flags: Sequence[str]) -> dict[str, str]:
        """Return the macros that can reach the code. Configs that agree in those and in their flags share a build."""
        if self._is_opaque or any(flag.startswith(_FORCED_INCLUDES) for flag in flags):
            return dict(defines)
        words = self._words | _names_in(flags)
        used: set[str] = set()
        # One macro's value may name another.
        while found := [name for name in defines.keys() - used if self._reaches(name, words)]:
            used.update(found)
            words |= _names_in(defines[name] for name in found)
        return {name: value for name, value in defines.items() if name in used}

    def _reaches(self, name: str, words: set[str]) -> bool:
        if name in words or self._steers_headers(name):
            return True
        return self._pastes and _may_be_pasted(name, words)

    def _steers_headers(self, name: str) -> bool:
        return bool(self._system_headers) and (name.startswith("_") or name == "NDEBUG")

    def can_join(self, defines: Mapping[str, str], flags: Sequence[str]) -> bool:
        """A system header is read once, so nothing that differs between configs may steer it."""
        if not self._joinable or "_Pragma" in "".join(defines.values()):
            return False
        if any(flag.startswith(_FORCED_INCLUDES + _WHOLE_PROGRAM) for flag in flags):
            return False
        macros = [*defines, *self._macros - {"_GNU_SOURCE"}]
        return not any(map(self._steers_headers, macros))

    def isolated(self, text: str, defines: Collection[str], suffix: str) -> str:
        """Return one config's text in a form that leaves neither its macros nor its names to the next."""
        renamed = [name for name in self._renamed if name not in defines]
        saved = sorted({*renamed, *self._macros, *defines})
        return "".join(
            [
                *(f'#pragma push_macro("{name}")\n' for name in saved),
                *(f"#undef {name}\n#define {name} {name}{suffix}\n" for name in renamed),
                text,
                *(f'\n#pragma pop_macro("{name}")' for name in saved),
                "\n",
            ]
        )


def _directives(code: str, kinds: str) -> list[str]:
    """Return the rest of the line for each directive in whose name the pattern `kinds` is found."""
    return [rest for kind, rest in DIRECTIVE.findall(code) if re.search(kinds, kind)]


def _names_in(texts: Iterable[str]) -> set[str]:
    return {name for text in texts for name in NAME.findall(text)}


def _may_be_pasted(name: str, words: set[str]) -> bool:
    """Whether `##` could make this name from the source's words."""
    return any(name[:length] in words and _may_follow(name[length:], words) for length in range(1, len(name)))


def _may_follow(rest: str, words: set[str]) -> bool:
    """Whether tokens could be pasted to this end of a name."""
    starts = {0}
    for end in range(1, len(rest) + 1):
        is_glue = end - 1 in starts and rest[end - 1] in "_0123456789"
        if is_glue or any(rest[start:end] in words for start in starts):
            starts.add(end)
    return len(rest) in starts
