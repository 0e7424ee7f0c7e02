"""A job's labels: names with text, which mean something only to the user."""

import os
from collections.abc import Iterable, Mapping

from tunefleet.core import limits
from tunefleet.core.errors import InputError

Labels = dict[str, str]


def parse_labels(texts: Iterable[str], where: str = "--label") -> Labels:
    """Read texts such as `runner=ci-3`. All that follows the first `=` is the value."""
    labels: Labels = {}
    for text in texts:
        name, equals, value = text.partition("=")
        name = name.strip()
        if not equals:
            raise InputError(f"{where}: write {text!r} as NAME=VALUE")
        if labels.setdefault(name, value) != value:
            raise InputError(f"{where}: {name!r} is given as both {labels[name]!r} and {value!r}")
    return checked_labels(labels, where)


def checked_labels(labels: Mapping[str, str] | None, where: str = "labels") -> Labels:
    """Return a copy, or raise InputError if they cannot be stored as they are."""
    if labels is None:
        return {}
    if not isinstance(labels, Mapping):
        raise InputError(f"{where} is a dict such as {{'runner': 'ci-3'}}, not a {type(labels).__name__}")
    if len(labels) > limits.LABELS:
        raise InputError(f"{where}: a job may have at most {limits.LABELS} labels, not {len(labels)}")
    for name, value in labels.items():
        _require_text(name, where)
        _require_text(value, where)
        if not name.strip() or "=" in name:
            raise InputError(f"{where}: a label needs a name, and one without `=`, unlike {name!r}")
    return dict(labels)


def _require_text(text: object, where: str) -> None:
    if not isinstance(text, str):
        raise InputError(f"{where}: names and values are strings, unlike {text!r}")
    if len(text) > limits.LABEL_CHARACTERS:
        raise InputError(f"{where}: {text[:20]!r}... is longer than {limits.LABEL_CHARACTERS:,} characters")
    try:
        text.encode()
    except UnicodeError:
        raise InputError(f"{where}: {text!r} is not valid UTF-8") from None


def labels_for_new_job(given: Mapping[str, str] | None) -> Labels:
    """Return those of TUNE_LABELS, with the given ones over them."""
    texts = [text.strip() for text in os.environ.get("TUNE_LABELS", "").split(",")]
    inherited = parse_labels(filter(None, texts), "TUNE_LABELS")
    return checked_labels(inherited | checked_labels(given))


def has_labels(labels: Mapping[str, str], wanted: Mapping[str, str]) -> bool:
    return wanted.items() <= labels.items()


def format_labels(labels: Mapping[str, str]) -> str:
    return ", ".join(f"{name}={value}" for name, value in labels.items())
