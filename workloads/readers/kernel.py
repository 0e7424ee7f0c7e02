"""Turns the `[kernel]` table into the model, and takes its sources and libraries into the bundle."""

import itertools
import posixpath
import re
import shlex
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tunefleet.core import limits
from tunefleet.core.errors import InputError
from tunefleet.core.values import Value
from tunefleet.workloads.bundle import Bundle
from tunefleet.workloads.gather import gather_sources
from tunefleet.workloads.includes import without_comments
from tunefleet.workloads.language_record import Language
from tunefleet.workloads.languages import COMMAND, all_languages, find_language, language_of_suffix, linked_language
from tunefleet.workloads.parts import Kernel
from tunefleet.workloads.readers.expressions import expression_table
from tunefleet.workloads.readers.functions import Functions
from tunefleet.workloads.readers.python_kernel import read_python_kernel
from tunefleet.workloads.readers.tables import KernelTable, WorkloadFile
from tunefleet.workloads.templates import PLACEHOLDER, c_text, placeholders_in

_INCLUDE_IN_A_STRING = re.compile(rb'#\s*include\s*\\?["<]([\w./-]+)')
_LIBRARY_FILE = re.compile(r"/|\.(a|o|so[.\d]*)$")


class _Options(NamedTuple):
    """The folders of -I flags are kept apart from the other flags, since their headers must travel."""

    flags: list[str]
    include_dirs: list[str]


def read_kernel(table: KernelTable, file: WorkloadFile, bundle: Bundle, functions: Functions, where: str) -> Kernel:
    """Any value of the file's parameters may name a header or be a flag."""
    if bool(table.source) == bool(table.generator):
        raise InputError(f"{where}.source: give this key, or `generator` in its place")
    parameters = file.space.parameters
    paths = [path for template in table.source for path in _source_paths(template, parameters, bundle, where)]
    names = [bundle.require(path, f"{where}.source", limits.SOURCE_FILE_BYTES) for path in paths]
    language = _language(table.language, names, where)
    if table.returns and "returns" not in language.options:
        raise InputError(f"{where}.returns: this key is for C, C++ and Fortran, not {language.title}")
    if language.imports_modules:
        return read_python_kernel(table, paths, language, file, bundle, functions, where)
    if table.arrays:
        raise InputError(f"{where}.arrays: this key is for Python, not {language.title}")
    for key in ("compiler", "link"):
        if getattr(table, key) and key not in language.options:
            raise InputError(f"{where}.{key}: this key is for C, C++ and Fortran, not {language.title}")
    linked = [bundle.require(path, f"{where}.link", limits.SOURCE_FILE_BYTES) for path in table.link]
    _require_compilable(linked, f"{where}.link")

    options = _split_options(table.flags or [], language, f"{where}.flags")
    source_dirs = [posixpath.dirname(path) or "." for path in [*paths, *table.link]]
    folders = [*table.include_dirs, *options.include_dirs, *(source_dirs or ["."])]
    macros = {name: str(values) for name, values in parameters.items()} | table.defines
    forced = [header for flag, header in itertools.pairwise(options.flags) if flag == "-include"]
    roots = [*paths, *table.link, *(_locate(header, folders, bundle) for header in forced)]
    generator = None
    if table.generator:
        generator = functions.read(table.generator, f"{where}.generator")
        roots += _headers_named_by_generator(bundle, folders)
    files = gather_sources(bundle, roots, folders, macros | _macros_in(options.flags), language.include_pattern)

    code = "\n".join(map(bundle.text, [*files, generator.file] if generator else files))
    implied_flags = language.implied_flags(code, " ".join([*options.flags, *macros.values()]))
    libraries = _libraries(table.libraries, language, bundle, f"{where}.libraries")
    library_files = [name for name in libraries if name in bundle.files]
    has_family = bool(placeholders_in(table.source))
    named = placeholders_in([table.function or "", *(launch.function or "" for launch in file.launch)])
    return Kernel(
        language=language.name,
        sources=tuple(table.source if has_family else names),
        family=tuple(names if has_family else ()),
        generator=generator,
        compiler=table.compiler.strip(),
        link=tuple(linked),
        returns=table.returns or "",
        files=(*files, *library_files),
        libraries=libraries,
        flags=(*options.flags, *implied_flags),
        include_dirs=_folders_within(bundle, folders),
        defines=expression_table(table.defines, f"{where}.defines"),
        not_macros=tuple(name for name in parameters if name in named and _is_template_parameter(name, code)),
    )


def _source_paths(template: str, parameters: Mapping[str, list[Value] | str], bundle: Bundle, where: str) -> list[str]:
    """Return the files that a source's name can stand for. A family need not have one for every config."""
    if not PLACEHOLDER.search(template):
        return [template]
    spellings = []
    for position, part in enumerate(PLACEHOLDER.split(template)):
        listed = parameters.get(part)
        if position % 2 == 0:
            spellings.append(re.escape(part))
        elif isinstance(listed, list):
            spellings.append(f"({'|'.join(re.escape(c_text(value)) for value in listed)})")
        else:
            spellings.append(".*")
    pattern = re.compile("".join(spellings).removeprefix(r"\./"))
    paths = [path for path in bundle.matching(template) if pattern.fullmatch(path.removeprefix("./"))]
    if not paths:
        raise InputError(
            f"{where}.source: no file has a name like {template!r}. Paths are relative to the workload file."
        )
    return paths


def _require_compilable(names: Iterable[str], where: str) -> None:
    for name in names:
        if not linked_language(name):
            raise InputError(f"{where}: {name} is not C, C++, Fortran or assembly. List a built file in `libraries`.")


def _headers_named_by_generator(bundle: Bundle, folders: list[str]) -> list[str]:
    """What it generates is not known yet, but a header that it includes is named in its code or its templates."""
    texts = [bundle.files[name] for name in sorted(bundle.asked)]
    headers = [header.decode() for text in texts for header in _INCLUDE_IN_A_STRING.findall(text)]
    return [posixpath.join(folder, header) for header in headers for folder in folders]


def _is_template_parameter(name: str, code: str) -> bool:
    """A macro of the same name would break the declaration, unless the source undefines that first."""
    code = without_comments(code)
    is_declared = re.search(rf"\btemplate\s*<[^;{{}}()]*?\w\s+{name}\s*[,>=]", code)
    return bool(is_declared) and not re.search(rf"#\s*undef\s+{name}\b", code)


def _language(named: str | None, sources: Iterable[str], where: str) -> Language:
    if named == COMMAND.name:
        raise InputError(f"{where}.language: a command has a [command] table in place of [kernel] and [[arguments]]")
    if named:
        try:
            return find_language(named)
        except InputError as error:
            raise InputError(f"{where}.language: {error}") from None
    languages = set()
    for name in sources:
        if language := language_of_suffix(posixpath.splitext(name)[1]):
            languages.add(language)
    if len(languages) != 1:
        usual = ", ".join(f"{language.title} files *{language.suffixes[0]}" for language in all_languages())
        raise InputError(f"{where}.source: the language is not clear. Name {usual}, or set kernel.language.")
    return languages.pop()


def _split_options(texts: list[str], language: Language, where: str) -> _Options:
    words = []
    try:
        for text in texts:
            words += shlex.split(text)
    except ValueError as error:
        raise InputError(f"{where}: {error}") from None
    options = _Options(flags=[], include_dirs=[])
    remaining = (usual for word in words for usual in _in_usual_spelling(word, language))
    for word in remaining:
        if word == "-I":
            options.include_dirs.append(next(remaining, "."))
        elif word.startswith("-I"):
            options.include_dirs.append(word.removeprefix("-I"))
        else:
            options.flags.append(word)
    for folder in options.include_dirs:
        if PLACEHOLDER.search(folder):
            raise InputError(
                f"{where}: -I{folder}: an include folder cannot vary. "
                """Write `#include HEADER`, with a parameter such as HEADER = ["<a/k.h>", "<b/k.h>"]."""
            )
    return options


def _locate(header: str, folders: Iterable[str], bundle: Bundle) -> str:
    """A header that a flag includes lies beside the workload file, or else in an include folder."""
    for folder in ["", *folders]:
        path = posixpath.join(folder, header)
        if bundle.find(path, limits.SOURCE_FILE_BYTES):
            return path
    return header


def _in_usual_spelling(word: str, language: Language) -> list[str]:
    """Headers must be found however a flag names them, or an edit to one would go unnoticed."""
    for spelling, usual in language.header_flags.items():
        if word == spelling:
            return [usual]
        is_joined = word.startswith(f"{spelling}=") or word.startswith((f"{spelling}/", f"{spelling}."))
        if is_joined:
            return [usual, word.removeprefix(spelling).removeprefix("=")]
    return [word]


def _macros_in(flags: Iterable[str]) -> dict[str, str]:
    macros = {}
    for flag in flags:
        if flag.startswith("-D") and "=" in flag:
            name, text = flag.removeprefix("-D").split("=", 1)
            macros[name] = text
    return macros


def _libraries(listed: list[str], language: Language, bundle: Bundle, where: str) -> tuple[str, ...]:
    """A library is named as for -l, or is a file that travels with the job."""
    if listed and "libraries" not in language.options:
        raise InputError(f"{where}: {language.title} kernels cannot link libraries")
    libraries = []
    for library in listed:
        if _LIBRARY_FILE.search(library):
            libraries.append(bundle.require(library, where))
        else:
            libraries.append(library.removeprefix("-l"))
    return tuple(libraries)


def _folders_within(bundle: Bundle, folders: Iterable[str]) -> tuple[str, ...]:
    """Return the folders' names, but for those that would lie outside the unpacked bundle and so hold nothing of it."""
    names = dict.fromkeys(map(bundle.name, folders))
    return tuple(name for name in names if name.split("/").count("..") <= bundle.depth)
