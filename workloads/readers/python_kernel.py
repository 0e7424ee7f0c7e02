"""Turns the `[kernel]` table of a Python module into the model, without running any of its code."""

from tunefleet.core.errors import InputError, suggest
from tunefleet.workloads.bundle import Bundle
from tunefleet.workloads.gather import gather_python
from tunefleet.workloads.language_record import Language
from tunefleet.workloads.parts import Kernel
from tunefleet.workloads.readers.expressions import expression_table
from tunefleet.workloads.readers.functions import Functions
from tunefleet.workloads.readers.tables import KernelTable, WorkloadFile
from tunefleet.workloads.templates import placeholders_in

_FOR_COMPILERS = ("compiler", "link", "flags", "include_dirs", "libraries")


def read_python_kernel(
    table: KernelTable,
    paths: list[str],
    language: Language,
    file: WorkloadFile,
    bundle: Bundle,
    functions: Functions,
    where: str,
) -> Kernel:
    """`paths` are the files that its source can stand for."""
    for key in _FOR_COMPILERS:
        if getattr(table, key):
            raise InputError(f"{where}.{key}: a {language.title} kernel is imported, so there is no compiler for this")
    if len(table.source) > 1:
        raise InputError(f"{where}.source: name one {language.title} file. The modules that it imports come with it.")
    modules = [name for path in paths for name in gather_python(bundle, path, f"{where}.source")]
    names = tuple(map(bundle.name, paths))
    has_family = bool(placeholders_in(table.source))
    return Kernel(
        language=language.name,
        sources=tuple(table.source) if has_family else names,
        family=names if has_family else (),
        generator=functions.read(table.generator, f"{where}.generator") if table.generator else None,
        files=tuple(dict.fromkeys(modules)),
        defines=expression_table(table.defines, f"{where}.defines"),
        arrays=_arrays(table.arrays, language, f"{where}.arrays"),
        data=tuple(map(bundle.name, file.files)),
    )


def _arrays(named: str | None, language: Language, where: str) -> str:
    """The usual kind is left empty, so that naming it changes no hash."""
    usual, *others = language.variants
    if named is None or named == usual:
        return ""
    if named not in others:
        raise InputError(f"{where}: there are no {named!r} arrays. {suggest(named, language.variants)}")
    return named
