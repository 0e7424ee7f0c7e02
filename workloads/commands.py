"""A workload that runs a program in place of a kernel."""

import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tunefleet.search.objectives import TIME
from tunefleet.workloads.bundle import Bundle
from tunefleet.workloads.templates import c_text

GOOGLE_BENCHMARK = "google-benchmark"
EXECUTABLES = ".tunefleet-executables"
"""A store keeps no modes. So this file of the bundle names the executable files that do not start as one."""

_EXECUTABLE_STARTS = (b"#!", b"\x7fELF")
_PLACEHOLDER = re.compile(r"\{(\{\w+\})\}|(?<!\$)\{([A-Za-z_]\w*)\}")
"""A program's words have other uses for braces: `${HOME}` and `\\d{4}` stay as they are, and `{{x}}` gives `{x}`."""


@dataclass(frozen=True)
class Command:
    """The words of `build` and `run`, and the values of `env`, may hold `{NAME}`. `metrics` has a pattern for each."""

    run: tuple[str, ...]
    build: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    metrics: Mapping[str, str] = field(default_factory=dict)
    format: str = ""

    @property
    def templates(self) -> list[str]:
        return [*self.build, *self.run, *self.env.values()]

    @property
    def reports_time(self) -> bool:
        """Whether the time is one that the program prints, which may be a small part of its wall time."""
        return TIME in self.metrics or bool(self.format)

    @property
    def build_env(self) -> dict[str, str]:
        """Configs share a build, so it gets only the variables that are the same for all."""
        return {name: filled(value, {}) for name, value in self.env.items() if not names_in([value])}

    def bound(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return one config's `build`, `run` and `env`."""
        return {
            "build": [filled(word, values) for word in self.build],
            "run": [filled(word, values) for word in self.run],
            "env": {name: filled(value, values) for name, value in self.env.items()},
        }


def names_in(templates: Iterable[str]) -> frozenset[str]:
    return frozenset(match[2] for text in templates for match in _PLACEHOLDER.finditer(text) if match[2])


def filled(template: str, values: Mapping[str, Any], quote: Callable[[str], str] = str) -> str:
    return _PLACEHOLDER.sub(lambda match: match[1] or quote(c_text(values[match[2]])), template)


def starts_as_a_program(content: bytes) -> bool:
    return content.startswith(_EXECUTABLE_STARTS)


def executables_in(bundle: Bundle) -> set[str]:
    listed = bundle.files.get(EXECUTABLES, b"").decode(errors="surrogateescape").split("\0")
    return {name for name, content in bundle.files.items() if name in listed or starts_as_a_program(content)}


def stays_inside(path: str) -> bool:
    """Whether a path names something below the folder that it is relative to."""
    return posixpath.normpath(path).split("/")[0] not in ("", ".", "..")
