"""The hashes by which stores and caches know things."""

import hashlib
import json
from typing import Any

from tunefleet.search.expressions.parse import Expression


def digest(value: Any) -> str:
    """Return a short hash of JSON values and parts of the model. Stores keep it, and the names of fields count."""
    text = json.dumps(value, sort_keys=True, default=_as_json)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _as_json(part: Any) -> Any:
    if isinstance(part, Expression):
        return part.text
    # Unset fields are left out, so that a field that a later version adds makes no stored trial stale.
    return {name: value for name, value in vars(part).items() if value}
