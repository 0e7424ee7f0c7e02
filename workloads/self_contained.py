"""Tells from a workload's text whether its results could rest on anything that it does not state."""

import ast
import os
import posixpath
import re
import sys

from tunefleet.workloads.bundle import Bundle, imports_of
from tunefleet.workloads.includes import directives, plain_header
from tunefleet.workloads.model import Workload
from tunefleet.workloads.parts import Kernel

_COMES_WITH_THE_COMPILER = re.compile(
    r"(alloca|assert|byteswap|endian|complex|ctype|dlfcn|errno|fcntl|fenv|float|inttypes|iso646|limits|locale"
    r"|malloc|math|omp|pthread|sched|setjmp|signal|std\w+|strings?|tgmath|threads|time|unistd|w(char|ctype)"
    r"|cpuid|\w+intrin|arm_\w+|sys/\w+)\.h"
)
_NEEDS_ALIGNMENT = re.compile(r"vector_size|assume_aligned|\baligned\s*\(|_mm\d*_(load|store|stream)_(p[sd]|si\d+)")
_FINDS_FILES = {"environ", "getenv", "expanduser", "home", "subprocess", "ctypes"}
_USUAL_LIBRARIES = {"m", "c", "dl", "rt", "pthread", "gomp", "mvec"}
_FLAGS_THAT_NAME_FILES = ("/", "@", "-isystem", "-iquote", "-idirafter", "-imacros", "-L")


def is_self_contained(workload: Workload) -> bool:
    if workload.check.reference and workload.unreferenced:
        return False  # Some answers are the default config's.
    if workload.command or workload.language.imports_modules or _builds_with_outside_files(workload.kernel):
        return False
    if workload.language.is_host_code and not _states_all_it_needs(workload):
        return False
    modules = [name for name in workload.bundle.files if name.endswith(".py")]
    return all(_reads_only_own_files(workload.bundle, name) for name in modules)


def _builds_with_outside_files(kernel: Kernel) -> bool:
    linked = list(kernel.libraries)
    linked += [flag.removeprefix("-l") for flag in kernel.flags if flag.startswith("-l")]
    if any(name not in _USUAL_LIBRARIES and name not in kernel.files for name in linked):
        return True
    return any(flag.startswith(_FLAGS_THAT_NAME_FILES) for flag in kernel.flags)


def _states_all_it_needs(workload: Workload) -> bool:
    """Host code can include this machine's headers, and can rely on more alignment than it states."""
    bundle = workload.bundle
    sources = [name for name in workload.kernel.files if name not in workload.kernel.libraries]
    states_alignment = any(argument.align for argument in workload.arguments)
    if not states_alignment and any(_NEEDS_ALIGNMENT.search(bundle.text(name)) for name in sources):
        return False
    return all(_includes_only_own_headers(bundle, name) for name in sources)


def _includes_only_own_headers(bundle: Bundle, name: str) -> bool:
    own = set(map(posixpath.basename, bundle.files))
    for kind, operand in directives(bundle.text(name)):
        if kind != "include":
            continue
        header = plain_header(operand)
        if not header:
            continue
        path = header[1:-1]
        if not _COMES_WITH_THE_COMPILER.fullmatch(path) and posixpath.basename(path) not in own:
            return False
    return True


def _reads_only_own_files(bundle: Bundle, name: str) -> bool:
    try:
        code = bundle.text(name)
        module = ast.parse(code)
    except (SyntaxError, ValueError):
        return True  # It is listed as data.
    own = _own_module_names(bundle)
    known = {"numpy", "scipy", *sys.stdlib_module_names, *own}
    packages = {dotted.partition(".")[0] for level, dotted in imports_of(module) if not level}
    if not packages <= known:
        return False
    if _FINDS_FILES.intersection(re.findall(r"\w+", code)):
        return False
    return not any(_names_outside_file(bundle, text) for text in _strings_in(module) - own)


def _own_module_names(bundle: Bundle) -> set[str]:
    """Any of its files or folders may be imported as one."""
    names: set[str] = set()
    for path in bundle.files:
        names.update(part.removesuffix(".py") for part in path.split("/"))
    return names


def _strings_in(module: ast.Module) -> set[str]:
    constants = [node.value for node in ast.walk(module) if isinstance(node, ast.Constant)]
    return {value for value in constants if isinstance(value, str)}


def _names_outside_file(bundle: Bundle, text: str) -> bool:
    """Whether a string in the code is the path of something that exists, and does not travel with the job."""
    is_only_separators = not text.strip("./")
    travels = bundle.name(text) in bundle.files and not os.path.isabs(text)
    if is_only_separators or travels:
        return False
    return os.path.exists(os.path.join(bundle.folder or "", text))
