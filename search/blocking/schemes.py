"""Schemes: which dimensions are blocked at which level, as in `ls:[k],T:[m,n],i:[m,n,k]`."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from tunefleet.core.errors import InputError, suggest
from tunefleet.search.blocking.rules import TileRules
from tunefleet.search.blocking.tiles import DIMENSION, LEVELS
from tunefleet.search.expressions.parse import Expression

_FLAGS = {"i": {"iter"}, "T": {"thread_group"}, "l": {"loop"}, "ls": {"loop", "span"}, "li": {"loop", "unroll"}}
_PART = r"(\w*):\[([^\[\]]*)\]"


@dataclass(frozen=True)
class Check:
    """A condition on a blocking's parameters. An optional one is dropped if nothing passes with it."""

    require: Expression
    optional: bool = False


@dataclass(frozen=True)
class Scheme:
    """`small` has the dimensions marked `#`. `checks` come before those that all schemes share.

    A scheme that is not `suitable` is used only above tune level 0.
    """

    text: str
    flags: Mapping[str, frozenset[str]]
    small: frozenset[str] = frozenset()
    suitable: bool = True
    rules: Mapping[str, TileRules] = field(default_factory=dict)
    checks: tuple[Check, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Scheme":
        compact = "".join(text.split())
        if not re.fullmatch(rf"{_PART}(,{_PART})*", compact):
            raise InputError(f"{text!r} is not a scheme. Write it as ls:[k],T:[m,n],i:[m,n,k].")
        flags: dict[str, frozenset[str]] = {}
        small = set()
        for key, listed in re.findall(_PART, compact):
            if key not in _FLAGS:
                raise InputError(f"in the scheme {text!r}: unknown key {key!r}. {suggest(key, _FLAGS)}")
            for word in listed.split(","):
                name = word.removeprefix("#")
                if not re.fullmatch(DIMENSION, name):
                    raise InputError(f"in the scheme {text!r}: {word!r} is not a dimension's name, which is letters")
                if word.startswith("#"):
                    if key != "i":
                        raise InputError(f"in the scheme {text!r}: # may only mark a name under i")
                    small.add(name)
                flags[name] = flags.get(name, frozenset()) | _FLAGS[key]
        return cls(text, flags, frozenset(small))

    def require_dimensions(self, shape: Collection[str]) -> None:
        for name in self.flags:
            if name not in shape:
                raise InputError(f"in the scheme {self.text!r}: the shape has no {name!r}. {suggest(name, shape)}")

    def rules_for(self, dimension: str) -> TileRules:
        rules = self.rules.get(dimension, TileRules())
        if dimension in self.small:
            return replace(rules, min_iter=1)
        return rules

    @property
    def slots(self) -> list[tuple[str, str]]:
        """The (level, dimension) pairs that it flags."""
        return [(level, name) for level in LEVELS for name, flags in self.flags.items() if level in flags]
