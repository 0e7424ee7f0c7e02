"""One launch of a config, with a value for all of its expressions."""

from dataclasses import dataclass, field
from typing import Any, Literal

Stage = Literal["before", "timed", "after"]
STAGES: tuple[Stage, ...] = ("before", "timed", "after")


@dataclass(frozen=True)
class SizedLaunch:
    """With no `local_size`, the driver chooses. `values` has, for some scalars, their value in each repeat."""

    function: str
    arguments: tuple[str, ...]
    global_size: tuple[int, ...]
    local_size: tuple[int, ...]
    shared_bytes: int = 0
    counts_blocks: bool = False
    """Whether its language's users think of it as a grid of blocks."""
    stage: Stage = "timed"
    repeat: int = 1
    values: dict[str, list[Any]] = field(default_factory=dict)
    swap: tuple[str, ...] = ()
    defines: dict[str, str] = field(default_factory=dict)
    command: dict[str, Any] = field(default_factory=dict)
    """Of a command: the words of its `build` and `run`, and its `env`."""
    gives_metric: bool = False
    """Whether its function's value is the metric that `kernel.returns` names."""

    @property
    def grid(self) -> tuple[int, ...]:
        return tuple(threads // block for threads, block in zip(self.global_size, self.local_size, strict=True))

    def as_json(self) -> dict[str, Any]:
        """What is as in a plain launch is left out."""
        described = {"function": self.function, "global": list(self.global_size), "local": list(self.local_size)}
        further: dict[str, Any] = {}
        if self.counts_blocks and self.global_size:
            further |= {"grid": list(self.grid), "block": list(self.local_size), "shared_bytes": self.shared_bytes}
        if self.stage != "timed":
            further["timed"] = False
        if self.repeat != 1:
            further["repeat"] = self.repeat
        optional = {"values": self.values, "swap": list(self.swap), "defines": self.defines}
        return described | self.command | further | {name: value for name, value in optional.items() if value}
