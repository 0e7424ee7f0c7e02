"""Tells from a workload's text whether its results could rest on anything that it does not state."""

import ast
import os
import posixpath
import re
import sys

from tunefleet.workloads.bundle import Bundle, imports_of
from tunefleet.workloads.includes import directives, plain_header
from tunefleet.workloads.model import Workload

_COMES_WITH_THE_COMPILER = re.compile(
    r"(alloca|assert|byteswap|endian|complex|ctype|dlfcn|errno|fcntl|fenv|float|inttypes|iso646|limits|locale|malloc|math|omp|pthread|sched"
    r"|setjmp|signal|std\w+|strings?|tgmath|threads|time|unistd|w(char|ctype)|cpuid|\w+intrin|arm_\w+|sys/\w+)\.h"
)
_NEEDS_ALIGNMENT = re.compile(r"vector_size|assume_aligned|\baligned\s*\(|_mm\d*_(load|store|stream)_(p[sd]|si\d+)")
_FINDS_FILES = {"environ", "getenv", "expanduser", "home", "subprocess", "ctypes"}
_USUAL_LIBRARIES = {"m", "c", "dl", "rt", "pthread", "gomp", "mvec"}


def is_self_contained(workload: Workload) -> bool:
    kernel, bundle = workload.kernel, workload.bundle
    if workload.check.reference and workload.unreferenced:
        return False  # Some answers are the default config's.
    linked = [*kernel.libraries, *(flag[2:] for flag in kernel.flags if flag.startswith("-l"))]
    if any(name not in _USUAL_LIBRARIES and name not in kernel.files for name in linked):
        return False
    if any(flag.startswith(("/", "@", "-isystem", "-iquote", "-idirafter", "-imacros", "-L")) for flag in kernel.flags):
        return False
    sources = []
    if workload.language.is_host_code:
        sources = [name for name in kernel.files if name not in kernel.libraries]
    is_aligned = any(each.align for each in workload.arguments)
    if not is_aligned and any(_NEEDS_ALIGNMENT.search(bundle.text(name)) for name in sources):
        return False  # It may rely on more alignment than it states.
    modules = [name for name in bundle.files if name.endswith(".py")]
    return all(_includes_own(bundle, name) for name in sources) and all(_reads_own(bundle, name) for name in modules)


def _includes_own(bundle: Bundle, name: str) -> bool:
    own = set(map(posixpath.basename, bundle.files))
    named = (plain_header(rest) for kind, rest in directives(bundle.text(name)) if kind == "include")
    headers = [each[1:-1] for each in named if each]
    return all(_COMES_WITH_THE_COMPILER.fullmatch(each) or posixpath.basename(each) in own for each in headers)


def _reads_own(bundle: Bundle, name: str) -> bool:
    try:
        module = ast.parse(bundle.text(name))
    except (SyntaxError, ValueError):
        return True  # It is listed as data.
    own = {part.removesuffix(".py") for each in bundle.files for part in each.split("/")}
    known = {"numpy", "scipy", *sys.stdlib_module_names, *own}
    if any(dotted.partition(".")[0] not in known for level, dotted in imports_of(module) if not level):
        return False
    if _FINDS_FILES.intersection(re.findall(r"\w+", bundle.text(name))):
        return False
    texts = {each.value for each in ast.walk(module) if isinstance(each, ast.Constant) and isinstance(each.value, str)}
    unlisted = [each for each in texts if bundle.name(each) not in bundle.files or os.path.isabs(each)]
    paths = [os.path.join(bundle.folder or "", each) for each in unlisted if each.strip("./") and each not in own]
    return not any(map(os.path.exists, paths))
