"""Builds a config with a vendor's run-time compiler, and keeps the binary in the cache."""

import re
from collections.abc import Sequence
from pathlib import Path

from pydantic import ConfigDict, TypeAdapter, ValidationError

from tunefleet.backends.gpu import signature
from tunefleet.backends.gpu.outside_headers import headers_reached
from tunefleet.backends.gpu.runtime_compiler import Binary, RuntimeCompiler
from tunefleet.devices.compile.cache import BuildCache
from tunefleet.devices.compile.compiler import Compiled
from tunefleet.devices.compile.sources import Sources
from tunefleet.workloads.digests import digest
from tunefleet.workloads.outside_files import as_seen_now
from tunefleet.workloads.plan import Plan

_NAME = "--tunefleet-name="
"""The names whose symbols are wanted travel among the options, since they too decide what is built."""
_UNROLL_FACTOR = re.compile(r"^#define (loop_unroll_factor_\w+) (\d+)$", re.MULTILINE)
_ARTIFACT = TypeAdapter(tuple[Binary], config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))


class GpuCompiler:
    """An artifact is a `Binary` as JSON."""

    reads_as_c = False  # C++ is more than that reader knows, and joint builds would save little here.

    def __init__(self, runtime_compiler: RuntimeCompiler, arch: str, cache: BuildCache) -> None:
        self.target = digest([runtime_compiler.version, arch])
        self._runtime_compiler = runtime_compiler
        self._arch = arch
        self._cache = cache
        self._library_versions = as_seen_now(runtime_compiler.version_files())

    def options(self, sources: Sources, plan: Plan) -> tuple[str, ...]:
        functions = list(dict.fromkeys(launch.function for launch in plan.launches))
        names = [*functions, *map(signature.question, functions)]
        for name in plan.instance.constants:
            names += [f"&{name}", signature.variable_question(name)]
        folders = [f"-I{folder}" for folder in sources.include_folders]
        return (*folders, *plan.flags, *(_NAME + name for name in names))

    def tail(self, sources: Sources, plan: Plan, suffix: str) -> str:
        return signature.DECLARATIONS

    def compile(self, artifact: str, text: str, options: Sequence[str]) -> Compiled:
        names = [option.removeprefix(_NAME) for option in options if option.startswith(_NAME)]
        flags = [option for option in options if not option.startswith(_NAME)]
        binary = self._runtime_compiler.compile(_with_unroll_factors(text), self._arch, names, flags)
        if binary.image:
            self._cache.write(artifact, _ARTIFACT.dump_json((binary,)))
        folders = [flag.removeprefix("-I") for flag in flags if flag.startswith("-I")]
        headers = headers_reached(text, [*folders, *self._runtime_compiler.header_folders])
        ours = (f"{self._cache.root}/", f"{Path(__file__).parent}/")
        outside = as_seen_now([path for path in headers if not path.startswith(ours)])
        return Compiled(bool(binary.image), binary.log, self._library_versions | outside)

    def load(self, artifact: str) -> Binary | None:
        """Return None if what the cache had is gone or damaged."""
        try:
            (binary,) = _ARTIFACT.validate_json((self._cache.folder / artifact).read_bytes())
        except (OSError, ValidationError):
            return None
        return binary


def _with_unroll_factors(text: str) -> str:
    """As in Kernel Tuner, a parameter `loop_unroll_factor_*` of 0 leaves the loop to the compiler."""
    for name, factor in dict(_UNROLL_FACTOR.findall(text)).items():
        pragma = f"#pragma unroll {factor}" if int(factor) else ""
        text = re.sub(rf"#[ \t]*pragma[ \t]+unroll[ \t]*(\([ \t]*{name}[ \t]*\)|{name}\b)", pragma, text)
    return text
