"""Turns the `[kernel]` table into the model, and takes its sources and libraries into the bundle."""

import itertools
import posixpath
import re
import shlex
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tunefleet.core import limits
from tunefleet.core.errors import InputError
from tunefleet.search.expressions.parse import Expression
from tunefleet.workloads.bundle import Bundle
from tunefleet.workloads.languages import Language, all_languages, find_language, language_of_suffix
from tunefleet.workloads.model import PLACEHOLDER, Kernel
from tunefleet.workloads.readers.gather import gather_sources
from tunefleet.workloads.readers.tables import KernelTable

_LIBRARY_FILE = re.compile(r"/|\.(a|o|so[.\d]*)$")


class _Options(NamedTuple):
    """The folders of -I flags are kept apart from the other flags, since their headers must travel."""

    flags: list[str]
    include_dirs: list[str]


def read_kernel(table: KernelTable, parameters: Mapping[str, object], bundle: Bundle, where: str) -> Kernel:
    """`parameters` has each one's values, any of which may name a header or be a flag."""
    sources = tuple(bundle.require(path, f"{where}.source", limits.SOURCE_FILE_BYTES) for path in table.source)
    language = _language(table.language, sources, where)
    options = _split_options(table.flags or [], language, f"{where}.flags")
    source_dirs = [posixpath.dirname(path) or "." for path in table.source]
    folders = [*table.include_dirs, *options.include_dirs, *source_dirs]

    macros = {name: str(values) for name, values in parameters.items()} | table.defines
    forced = [header for flag, header in itertools.pairwise(options.flags) if flag == "-include"]
    forced_headers = [_locate(header, folders, bundle) for header in forced]
    files = gather_sources(bundle, [*table.source, *forced_headers], folders, macros | _macros_in(options.flags))

    code = "\n".join(map(bundle.text, files))
    possible_flags = " ".join([*options.flags, *macros.values()])
    implied_flags = language.implied_flags(code, possible_flags)
    libraries = _libraries(table.libraries, language, bundle, f"{where}.libraries")
    library_files = [name for name in libraries if name in bundle.files]
    return Kernel(
        language=language.name,
        sources=sources,
        files=(*files, *library_files),
        libraries=libraries,
        flags=(*options.flags, *implied_flags),
        include_dirs=_folders_within(bundle, folders),
        defines={name: Expression(text, f"{where}.defines.{name}") for name, text in table.defines.items()},
    )


def _language(named: str | None, sources: Iterable[str], where: str) -> Language:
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
