"""Turns a workload file's tables into the model."""

import ast
import itertools
import posixpath
import re
import shlex
from collections.abc import Iterable
from typing import Any

from tunefleet.core import limits
from tunefleet.core.errors import InputError, suggest
from tunefleet.search.expressions.parse import Expression
from tunefleet.workloads.bundle import Bundle
from tunefleet.workloads.languages import Language, all_languages, find_language, language_of_suffix
from tunefleet.workloads.model import (
    PLACEHOLDER,
    Argument,
    ArrayFile,
    Check,
    Function,
    Kernel,
    Launch,
    Range,
    SpaceRules,
    Workload,
)
from tunefleet.workloads.readers.blocking import read_blocking
from tunefleet.workloads.readers.tables import ArgumentTable, LaunchTable, RangeTable, validate


def read_document(document: dict[str, Any], bundle: Bundle, entry: str, origin: str) -> Workload:
    return _DocumentReader(document, bundle, entry, origin).workload()


class _DocumentReader:
    def __init__(self, document: dict[str, Any], bundle: Bundle, entry: str, origin: str) -> None:
        self._bundle, self._entry, self._origin = bundle, entry, origin
        self._file = validate(document, origin)

    def workload(self) -> Workload:
        file = self._file
        for path in file.files:
            self._bundle.require(path, self._at("files"))
        kernel, space = self._kernel(), self._space()
        efficiency = {"efficiency": space.blocking.efficiency()} if space.blocking else {}
        if "efficiency" in [*file.problem, *space.names]:
            efficiency = {}
        return Workload(
            name=file.name or posixpath.splitext(self._entry)[0],
            description=file.description,
            origin=self._origin,
            entry=self._entry,
            bundle=self._bundle,
            kernel=kernel,
            problem=file.problem,
            problem_constraints=self._expressions(file.problem_constraints, "problem_constraints"),
            derived=efficiency | self._named(file.derived.items(), "derived"),
            space=space,
            launches=self._launches(find_language(kernel.language)),
            arguments=tuple(map(self._argument, file.arguments)),
            check=self._check(),
            edge_sizes=tuple(file.check.sizes),
            work=self._named(file.work.model_dump(exclude_none=True).items(), "work"),
        )

    def _at(self, key: str) -> str:
        return f"{self._origin}: {key}"

    def _optional(self, text: str | None, key: str) -> Expression | None:
        return None if text is None else Expression(text, self._at(key))

    def _expressions(self, texts: Iterable[str], key: str) -> tuple[Expression, ...]:
        return tuple(Expression(text, self._at(key)) for text in texts)

    def _named(self, texts: Iterable[tuple[str, str]], key: str) -> dict[str, Expression]:
        return {name: Expression(text, self._at(f"{key}.{name}")) for name, text in texts}

    def _kernel(self) -> Kernel:
        table, where = self._file.kernel, self._at("kernel.source")
        sources = tuple(self._bundle.require(path, where, limits.SOURCE_FILE_BYTES) for path in table.source)
        language = self._language(sources)
        flags, folders = self._flags(table.flags or [])
        folders = [*table.include_dirs, *folders, *(posixpath.dirname(path) or "." for path in table.source)]
        macros = {name: str(values) for name, values in self._file.space.parameters.items()} | table.defines
        mentions = list(macros.values())
        macros |= dict(flag[2:].split("=", 1) for flag in flags if flag.startswith("-D") and "=" in flag)
        forced = [header for flag, header in itertools.pairwise(flags) if flag == "-include"]
        files = tuple(self._bundle.gather_sources([*table.source, *forced], folders, macros))
        code = "\n".join(map(self._bundle.text, files))
        flags += tuple(language.implied_flags(code, " ".join([*flags, *mentions])))
        libraries = self._libraries(language)
        names = dict.fromkeys(map(self._bundle.name, folders))
        return Kernel(
            language=language.name,
            sources=sources,
            files=files + tuple(name for name in libraries if name in self._bundle.files),
            libraries=libraries,
            flags=flags,
            include_dirs=tuple(name for name in names if name.split("/").count("..") <= self._bundle.depth),
            defines=self._named(table.defines.items(), "kernel.defines"),
        )

    def _language(self, sources: Iterable[str]) -> Language:
        if named := self._file.kernel.language:
            try:
                return find_language(named)
            except InputError as error:
                raise InputError(f"{self._at('kernel.language')}: {error}") from None
        suffixes = (posixpath.splitext(name)[1] for name in sources)
        languages = set(filter(None, map(language_of_suffix, suffixes)))
        if len(languages) != 1:
            usual = ", ".join(f"{each.title} files *{each.suffixes[0]}" for each in all_languages())
            raise InputError(
                f"{self._at('kernel.source')}: the language is not clear. Name {usual}, or set kernel.language."
            )
        return languages.pop()

    def _flags(self, texts: list[str]) -> tuple[tuple[str, ...], list[str]]:
        """Return the flags, and apart from them the folders of -I flags, whose headers must travel."""
        try:
            words = iter([word for text in texts for word in shlex.split(text)])
        except ValueError as error:
            raise InputError(f"{self._at('kernel.flags')}: {error}") from None
        flags, folders = [], []
        for word in words:
            if word.startswith("-I"):
                folders.append(word[2:] or next(words, "."))
            else:
                flags.append(word)
        for folder in filter(PLACEHOLDER.search, folders):
            raise InputError(
                f"{self._at('kernel.flags')}: -I{folder}: an include folder cannot vary. "
                """Write `#include HEADER`, with a parameter such as HEADER = ["<a/k.h>", "<b/k.h>"]."""
            )
        return tuple(flags), folders

    def _space(self) -> SpaceRules:
        table = self._file.space
        return SpaceRules(
            parameters={
                name: Expression(values, self._at(f"space.parameters.{name}"))
                if isinstance(values, str)
                else tuple(values)
                for name, values in table.parameters.items()
            },
            constraints=self._expressions(table.constraints, "space.constraints"),
            requires=self._expressions(table.requires, "space.requires"),
            default=table.default,
            blocking=read_blocking(table.blocking, self._at("space.blocking")) if table.blocking else None,
            score=self._optional(table.score, "space.score"),
        )

    def _launches(self, language: Language) -> tuple[Launch, ...]:
        if language.launch == "call":
            return (self._call(language),)
        if not self._file.launch:
            raise InputError(f"{self._at('launch')}: {language.title} needs a [launch] table with a `global` size")
        return tuple(map(self._launch, self._file.launch))

    def _call(self, language: Language) -> Launch:
        file = self._file
        if file.launch or any(argument.access == "local" for argument in file.arguments):
            raise InputError(
                f"{self._origin}: [launch] and local arguments are for kernels that run on a grid; "
                f"a {language.title} function is just called"
            )
        if file.kernel.function is None:
            raise InputError(f"{self._at('kernel.function')}: this key is required")
        return Launch(file.kernel.function, tuple(argument.name for argument in file.arguments))

    def _libraries(self, language: Language) -> tuple[str, ...]:
        """A library is named as for -l, or is a file that travels with the job."""
        where, listed = self._at("kernel.libraries"), self._file.kernel.libraries
        if listed and "libraries" not in language.options:
            raise InputError(f"{where}: {language.title} kernels cannot link libraries")
        is_file = re.compile(r"/|\.(a|o|so[.\d]*)$").search
        return tuple(self._bundle.require(each, where) if is_file(each) else each.removeprefix("-l") for each in listed)

    def _launch(self, table: LaunchTable) -> Launch:
        function = table.function or self._file.kernel.function
        if function is None:
            raise InputError(f"{self._at('kernel.function')}: this key is required, unless each launch has its own")
        if table.local and len(table.local) != len(table.global_):
            raise InputError(f"{self._at('launch.local')}: give as many sizes as `global` has ({len(table.global_)})")
        declared = [argument.name for argument in self._file.arguments]
        for name in table.arguments or ():
            if name not in declared:
                raise InputError(
                    f"{self._at('launch.arguments')}: unknown argument {name!r}. {suggest(name, declared)}"
                )
        return Launch(
            function=function,
            arguments=tuple(declared if table.arguments is None else table.arguments),
            global_size=self._expressions(table.global_, "launch.global"),
            local_size=self._expressions(table.local, "launch.local"),
            when=self._optional(table.when, "launch.when"),
        )

    def _argument(self, table: ArgumentTable) -> Argument:
        key = f"arguments.{table.name}"
        if (table.value is None) == (table.shape is None):
            raise InputError(f"{self._at(key)}: give either `value`, for a scalar, or `shape`, for an array")
        if table.value is not None and (table.access != "in" or any([table.fill, table.align, table.overread])):
            raise InputError(f"{self._at(key)}: a scalar takes no `access`, `fill`, `align` or `overread`")
        if table.fill is not None and table.access in ("out", "local"):
            mend = 'Use access = "inout" if the kernel reads it.' if table.access == "out" else "Remove the key."
            raise InputError(f"{self._at(key)}.fill: an argument with access {table.access!r} is not filled. {mend}")
        fill = self._fill(table.fill or "random", f"{key}.fill")
        if table.access == "scratch" and isinstance(fill, Function | ArrayFile | Range):
            raise InputError(f"{self._at(key)}.fill: a scratch argument can only be filled with a number")
        return Argument(
            name=table.name,
            type=table.type,
            value=self._optional(table.value, f"{key}.value"),
            shape=self._expressions(table.shape or (), f"{key}.shape"),
            access=table.access,
            fill=fill,
            align=self._optional(table.align, f"{key}.align"),
            overread=self._optional(table.overread, f"{key}.overread"),
        )

    def _fill(self, text: str | RangeTable, key: str) -> Expression | Function | ArrayFile | Range | None:
        if isinstance(text, RangeTable):
            return Range(Expression(text.low, self._at(f"{key}.low")), Expression(text.high, self._at(f"{key}.high")))
        if text.strip().lower() == "random":
            return None
        if text.lower().endswith(".npy"):
            return ArrayFile(self._bundle.require(text, self._at(key)))
        if ".py:" in text or text.endswith(".py"):
            return self._function(text, key)
        return Expression(text, self._at(key))

    def _check(self) -> Check:
        table = self._file.check
        return Check(
            reference=None if table.reference is None else self._function(table.reference, "check.reference"),
            rtol=self._optional(table.rtol, "check.rtol"),
            atol=self._optional(table.atol, "check.atol"),
        )

    def _function(self, text: str, key: str) -> Function:
        path, _, name = (part.strip() for part in text.rpartition(":"))
        if not path or not name.isidentifier():
            raise InputError(f'{self._at(key)}: write {text!r} as "FILE.py:FUNCTION"')
        file, module = next(iter(self._bundle.gather_python(path, self._at(key)).items()))
        bound = {_bound_name(node) for node in ast.walk(module)} - {""}
        if not bound & {name, "*"}:
            functions = [node.name for node in module.body if isinstance(node, ast.FunctionDef)]
            raise InputError(f"{self._at(key)}: {file} has no function {name!r}. {suggest(name, functions)}")
        return Function(file, name)


def _bound_name(node: ast.AST) -> str:
    match node:
        case ast.FunctionDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
            return name
        case ast.alias():
            return node.asname or node.name
    return ""
