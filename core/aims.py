"""The options that name an objective."""

from collections.abc import Sequence
from typing import TypedDict


class Aims(TypedDict, total=False):
    """Each is a text or a list of them. The metric that is named first decides the best of a front."""

    minimise: str | Sequence[str] | None
    maximise: str | Sequence[str] | None
    minimize: str | Sequence[str] | None
    maximize: str | Sequence[str] | None
    require: str | Sequence[str] | None
