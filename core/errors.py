"""The exceptions that reach users. A failed trial is not one of them: it is data."""

from collections.abc import Iterable

_MOST_LISTED = 20


class TuneError(Exception):
    """A job could not go on. The message is written for the user."""


class InputError(TuneError, ValueError):
    """A workload, an option or a file is wrong."""


class StoreError(TuneError):
    """The store cannot be written or read."""


class Cancelled(KeyboardInterrupt):
    """Ends a job in good order, as Ctrl-C does, when it is cancelled from elsewhere."""


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest of the known words, or else lists them."""
    import difflib  # Only errors pay for this import.

    by_lower_case = {name.lower(): name for name in known}
    if not by_lower_case:
        return "None is defined."
    near = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    if near:
        return f"Did you mean {by_lower_case[near[0]]!r}?"
    names = sorted(by_lower_case.values())
    if len(names) > _MOST_LISTED:
        names[_MOST_LISTED:] = ["..."]
    return f"Known: {', '.join(names)}."
