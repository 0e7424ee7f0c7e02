"""oneDNN's own values, where a folder of them lies beside the checkout."""

import json
from pathlib import Path

import pytest

SHARED = Path(__file__).parents[2] / "shared"


def cases(name, kind=None):
    path = SHARED / "golden" / f"{name}.json"
    if not path.exists():
        return [pytest.param(None, marks=pytest.mark.skip(reason="the golden files are absent"))]
    return [case for case in json.loads(path.read_text())["cases"] if kind in (None, case["kind"])]
