"""The exceptions that reach users. A failed trial is not one of them: it is data."""

from collections.abc import Iterable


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

    by_folded = {name.lower(): name for name in known}
    if near := difflib.get_close_matches(word.lower(), by_folded, n=1):
        return f"Did you mean {by_folded[near[0]]!r}?"
    names = sorted(by_folded.values())
    return f"Known: {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}." if names else "None is defined."
