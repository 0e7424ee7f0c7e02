"""oneDNN's own values, where a folder of them lies beside the checkout."""

import json

import pytest
from folders import SHARED


def cases(name, kind=None):
    """Return the cases of a file, or one case that skips and says which file is absent."""
    path = SHARED / "golden" / f"{name}.json"
    if not path.exists():
        reason = f"an extra check against oneDNN's output, which needs ../shared/golden/{path.name}"
        return [pytest.param(None, marks=pytest.mark.skip(reason=reason))]
    return [case for case in json.loads(path.read_text())["cases"] if kind in (None, case["kind"])]
