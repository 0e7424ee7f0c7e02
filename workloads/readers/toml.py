"""Reads a workload file's TOML, and says what is likely wrong with it."""

import re
import tomllib

from tunefleet.core import limits
from tunefleet.core.errors import InputError
from tunefleet.core.spelling import read_float
from tunefleet.workloads.bundle import Bundle
from tunefleet.workloads.model import Workload
from tunefleet.workloads.readers.from_tables import read_document
from tunefleet.workloads.readers.limits import require_within_limits
from tunefleet.workloads.readers.quoted_numbers import unquote_numbers
from tunefleet.workloads.readers.validation import validate_workload

# tomllib's time grows with the square of the number of a key's parts.
_DEEP_KEY = re.compile(rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:\\.|[^"\n])*+"|'[^'\n]*+')[ \t]*+){{{limits.KEY_DEPTH}}}""")
_HINTS = {
    "[\u201c\u201d\u2018\u2019]": "Use straight quotes.",
    "\u00a0": "Replace the no-break space with a plain one.",
    r"\\": "Write paths with /, or put them in single quotes.",
    r"\b(True|False|TRUE|FALSE)\b": "TOML spells them true and false.",
    r"=\s*[^\s\"'\[{]": "Names and expressions go in quotes.",
}
"""By a pattern for the line that TOML refuses. The first that matches is given."""


def read_toml(bundle: Bundle, entry: str, origin: str) -> Workload:
    text = bundle.text(entry)
    if _DEEP_KEY.search(text):
        raise InputError(f"{origin}: tables and lists may be nested at most {limits.KEY_DEPTH} deep")
    try:
        document = tomllib.loads(text, parse_float=read_float)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{origin}: this is not valid TOML: {error}{_likely_cause(text, error)}") from None
    require_within_limits(document, origin)
    workload = read_document(document, bundle, entry, origin)
    workload = unquote_numbers(workload, origin)
    validate_workload(workload)
    return workload


def _likely_cause(text: str, error: Exception) -> str:
    """Return the line that the error names, and a hint if there is one, to follow the error's own words."""
    place = re.search(r"at line (\d+)", str(error))
    if not place:
        return ""
    line = text.split("\n")[int(place[1]) - 1]
    shown = line.strip()[:200]
    for pattern, hint in _HINTS.items():
        if re.search(pattern, shown):
            return f"\n  {shown}\n{hint}"
    return f"\n  {shown}".rstrip()
