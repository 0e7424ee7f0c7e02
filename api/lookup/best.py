"""Finding the config to use. What a store needs is slow to import, so only a lookup in one imports it."""

from typing import TYPE_CHECKING, Unpack

from tunefleet.core.aims import Aims
from tunefleet.core.errors import InputError, TuneError
from tunefleet.core.files import Location
from tunefleet.core.spelling import is_cold
from tunefleet.core.values import Wanted, format_config
from tunefleet.lookup.choice import Choice, Question
from tunefleet.naming import winners_file_named

if TYPE_CHECKING:
    from tunefleet.workloads.model import Workload


def best(
    workload: "Workload | Location | None" = None,
    problem: Wanted | None = None,
    *,
    device: str | None = None,
    store: Location | None = None,
    verify: bool | None = None,
    portable: bool = False,
    cache: str = "warm",
    exact: bool = False,
    **objective: Unpack[Aims],
) -> Choice:
    """Return the stored winner or else the best stand-in that is correct here, as `tune best` does.

    `store` may be a winners file, which needs no `workload`. `device` is a kind, or part of a stored device's name.
    `verify=True` runs even an exact winner first, and `verify=False` runs nothing. `portable` picks the config whose
    worst slowdown over the stored studies is least. Raises TuneError if there is no config to give or, with `exact`,
    no fresh winner of this very problem. With `minimise`, `maximise` or `require`, it chooses among the configs that
    have passed a final.
    """
    if device is not None and not isinstance(device, str):
        raise InputError(f"device is a name, such as the `name` of a device object, and not a {type(device).__name__}")
    file = winners_file_named(store)
    cache = "cold" if is_cold(cache) else "warm"
    question = Question(workload, problem or {}, device, file or store, verify, portable, cache, exact, objective)
    if file:
        from tunefleet.lookup.in_file import best_in_file

        choice = best_in_file(question)
    else:
        from tunefleet.lookup.in_store import best_in_store

        choice = best_in_store(question)
    if exact and not choice.exact:
        raise TuneError(
            f"there is no exact winner for {format_config(choice.problem) or choice.workload}: {choice.note}"
        )
    return choice
