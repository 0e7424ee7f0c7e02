"""Reads enough of a C or OpenCL source to tell which parameters it uses, and to join several configs into one build.

Joining gives each config's file-scope names a suffix, by macros. Where this reading misses a name, the compiler sees
it defined twice and the configs are built singly. Sources in which one config could silently change another are
never joined.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import PurePosixPath

from tunefleet.workloads.includes import without_comments, without_strings

_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w*)(.*)$", re.MULTILINE)
_NAME = re.compile(r"\b[A-Za-z_]\w*")
_STANDARD_HEADER = re.compile(
    r"(assert|complex|ctype|errno|fenv|float|inttypes|limits|math|omp|signal|std(align|arg|atomic|bool|def|int|io|lib)"
    r"|string|time|unistd|\w+intrin|arm_(neon|sve|fp16|acle))\.h"
)
_HARMLESS_PRAGMA = re.compile(
    r"\s*(unroll|nounroll|ivdep|omp (?!declare)|GCC (unroll|ivdep)|clang loop|OPENCL EXTENSION)"
)
_ACTS_ON_ALL = {"__COUNTER__", "constructor", "destructor", "ifunc", "__constructor__", "__destructor__", "section"}
_NEVER_RENAMED = {"struct", "union", "enum", "void", "char", "short", "int", "long", "float", "double", "unsigned"}
_ATTRIBUTES = {"__attribute__", "__attribute", "_Alignas", "alignas", "_Static_assert", "static_assert", "__typeof__"}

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
        directives = [(found[1], found[2]) for found in _DIRECTIVE.finditer(code)]
        own = {PurePosixPath(name).name for name in files}
        included = {PurePosixPath(rest.strip().strip('<>"')).name for kind, rest in directives if "include" in kind}
        self._system_headers = included - own
        self._is_opaque = not all(map(_STANDARD_HEADER.fullmatch, self._system_headers))
        self._words = set(_NAME.findall(without_strings(code)))
        self._words.update(name for kind, rest in directives if kind == "pragma" for name in _NAME.findall(rest))
        self._words.update(_NAME.findall(" ".join(re.findall(r'_Pragma\s*\(\s*"(.*?)"\s*\)', code))))
        self._pastes = "##" in code
        self._macros = {
            name for kind, rest in directives if kind in ("define", "undef") for name in _NAME.findall(rest)[:1]
        }
        declared = {name for text in texts for name in _file_scope_names(without_strings(text))}
        self._renamed = sorted({*functions, *declared} - self._macros - _NEVER_RENAMED)
        tested = {name for kind, rest in directives if "if" in kind for name in _NAME.findall(rest)}
        pragmas = [rest for kind, rest in directives if kind == "pragma"] + re.findall(r'_Pragma\s*\(\s*"?(.*)', code)
        self._joinable = not (
            self._is_opaque
            or self._words & _ACTS_ON_ALL
            or self._macros & set(functions)
            or tested & set(self._renamed)
            or not all(map(_HARMLESS_PRAGMA.match, pragmas))
        )

    def used(self, defines: Mapping[str, str], flags: Sequence[str]) -> dict[str, str]:
        """Return the macros that can reach the code. Configs that agree in those and in their flags share a build."""
        if self._is_opaque or any(flag.startswith(("-include", "-imacros", "@")) for flag in flags):
            return dict(defines)
        words, used = self._words | set(_NAME.findall(" ".join(flags))), dict[str, str]()
        while found := [name for name in defines.keys() - used.keys() if self._reaches(name, words)]:
            used |= {name: defines[name] for name in found}
            words |= {word for name in found for word in _NAME.findall(defines[name])}
        return {name: value for name, value in defines.items() if name in used}

    def _reaches(self, name: str, words: set[str]) -> bool:
        pasted = self._pastes and any(
            name[:length] in words and _may_follow(name[length:], words) for length in range(1, len(name))
        )
        return name in words or pasted or self._steers_headers(name)

    def _steers_headers(self, name: str) -> bool:
        return bool(self._system_headers) and (name.startswith("_") or name == "NDEBUG")

    def can_join(self, defines: Mapping[str, str], flags: Sequence[str]) -> bool:
        """A system header is read once, so nothing that differs between configs may steer it."""
        forced = any(flag.startswith(("-include", "-imacros", "@", "-flto", "-fwhole")) for flag in flags)
        steering = any(map(self._steers_headers, [*defines, *self._macros - {"_GNU_SOURCE"}]))
        return self._joinable and not forced and not steering and "_Pragma" not in "".join(defines.values())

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


def _may_follow(rest: str, words: set[str]) -> bool:
    """Whether tokens could be pasted to this end of a name."""
    starts = {0}
    for end in range(1, len(rest) + 1):
        is_glue = end - 1 in starts and rest[end - 1] in "_0123456789"
        if is_glue or any(rest[start:end] in words for start in starts):
            starts.add(end)
    return len(rest) in starts


def _tokens(code: str) -> Iterator[tuple[str, int]]:
    """Yield tokens with the depth of the brackets around them. Each branch of an #if starts at the same depth."""
    depth, branches = 0, list[int]()
    for line in code.splitlines():
        if directive := _DIRECTIVE.match(line):
            if directive[1].startswith("if"):
                branches.append(depth)
            elif directive[1].startswith("el") and branches:
                depth = branches[-1]
            elif directive[1] == "endif" and branches:
                branches.pop()
            continue
        for token in re.findall(r"\w+|\S", line):
            depth -= token in ")]}"
            yield token, depth
            depth += token in "([{"


def _file_scope_names(code: str) -> Iterator[str]:
    """Yield what the code defines: functions, variables, types, tags and enumerators."""
    tokens = [("", 0), *_tokens(code), *[("", 0)] * 3]
    statement: set[str] = set()
    for number, (token, depth) in enumerate(tokens[:-3]):
        before, after = tokens[number - 1][0], tokens[number + 1][0]
        if depth == 0:
            ends = token == ";" or (token == "}" and "(" in statement)
            statement = set() if ends else (statement - {"="} if token == "," else statement) | {token}
        if not _NAME.fullmatch(token) or token in _ATTRIBUTES or statement & {"extern", "="}:
            continue
        if depth == 0 and after == "(":
            closing = next((n for n in range(number + 2, len(tokens) - 3) if tokens[n] == (")", 0)), number)
            if tokens[closing + 1][0] == "{":
                yield token
            continue
        declared = depth == 0 and (after in tuple("=[;,{") or (after in _ATTRIBUTES and "typedef" in statement))
        enumerator = depth == 1 and "enum" in statement and "(" not in statement and before in ("{", ",")
        function_pointer = depth == 1 and (before, after, tokens[number + 2][0]) == ("*", ")", "(")
        if declared or enumerator or function_pointer:
            yield token
