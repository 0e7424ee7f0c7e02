"""All that it takes to find, or to tune, the winner of one call. It imports nothing that is slow to load."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from tunefleet.autotuning.call import Call
from tunefleet.autotuning.parcel import Parcel, version_of_code
from tunefleet.core.files import Location
from tunefleet.core.values import Value

Options = dict[str, dict[Value, dict[str, Any]]]
"""For each parameter, the values that a store knows it by. Each has the keywords that the function then gets."""


@dataclass(frozen=True, kw_only=True)
class Wishes:
    """What both decorators take."""

    name: str
    store: Location | None = None
    reference: Callable[..., Any] | None = None
    scratch: Sequence[str] = ()
    rtol: float | None = None
    atol: float | None = None
    budget: int | Literal["auto", "all"] = "all"
    timeout_s: float | None = None
    constraints: Sequence[str] = ()

    def checks(self) -> list[Any]:
        """Return all of them that could change a winner."""
        return [version_of_code(self.reference), list(self.scratch), self.rtol, self.atol, list(self.constraints)]


@dataclass(frozen=True)
class Roles:
    """The arrays that a function writes. While tuning, `poisoned` and `zeroed` ones start without the caller's values.

    Every element of a `filled` one must be written.
    """

    written: Sequence[str] = ()
    poisoned: Sequence[str] = ()
    zeroed: Sequence[str] = ()
    filled: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Request:
    """`function` is code of the `parcel`. `version` is a digest of all that a winner depends on, but for the call.

    `options` is asked only if the winner is not known at once. With `finds_roles`, a trial run completes the `roles`.
    """

    wishes: Wishes
    call: Call
    function: str
    version: str
    options: Callable[[], Options]
    roles: Roles
    finds_roles: bool = False
    parcel: Parcel = field(repr=False)
