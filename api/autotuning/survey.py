"""Finds out, by trying, what a kernel does with each of its tensors. It runs in the child.

A caller's output often holds the right answer already, as when its memory is used again. So it is not enough to see
what one launch changes.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

from tunefleet.autotuning.in_child import Launcher
from tunefleet.core.values import Value


class Use(IntEnum):
    READ = 0
    UPDATED = 1
    """What it holds before matters, or may."""
    PARTLY_FILLED = 2
    FILLED = 3
    OVER_ZEROS = 4
    """It has integers, and ends the same if it starts as zeros. Poison might be taken for an index or a lock."""


def survey(launcher: Launcher, buffers: Sequence[Any], config: Sequence[Value], found: Any) -> None:
    """Write the `Use` of each buffer into `found`, and leave the buffers as they were."""
    trial = _Trial(launcher, buffers, config)
    uses = [trial.use_of(place) for place in range(len(buffers))]
    trial.restore()
    for place, use in enumerate(uses):
        found[place] = int(use)


def _bytes(flat: Any) -> Any:
    """Return a view with a row of bytes for each element."""
    import torch

    return flat.view(torch.uint8).view(len(flat), -1)


def _same(first: Any, second: Any) -> Any:
    """Return whether each element has the same bits."""
    return (_bytes(first) == _bytes(second)).all(dim=1)


def _has_floats(flat: Any) -> bool:
    return bool(flat.is_floating_point() or flat.is_complex())


class _Trial:
    def __init__(self, launcher: Launcher, buffers: Sequence[Any], config: Sequence[Value]) -> None:
        self._launcher = launcher
        self._buffers = buffers
        self._config = config
        self._given = [flat.clone() for flat in buffers]
        self._launch_from(self._given)
        self._result = [flat.clone() for flat in buffers]
        nudged = [_nudged(flat) for flat in self._given]
        self._launch_from(nudged)
        self._changes_nudged = self._differ_from(nudged)

    def _launch_from(self, starts: Sequence[Any]) -> None:
        self.restore(starts)
        self._launcher.launch(self._buffers, self._config)

    def _differ_from(self, others: Sequence[Any]) -> list[bool]:
        return [not _same(flat, other).all() for flat, other in zip(self._buffers, others, strict=True)]

    def use_of(self, place: int) -> Use:
        flat, given, result = self._buffers[place], self._given[place], self._result[place]
        unchanged = _same(given, result)
        is_written = not unchanged.all() or self._changes_nudged[place]
        if _has_floats(flat) and not is_written:
            return Use.READ
        blank = given.clone()
        _bytes(blank).fill_(0xFF if _has_floats(flat) else 0)  # In every type of floats, that is a NaN.
        if _same(blank, given).all() and not _has_floats(flat):
            return Use.UPDATED if is_written else Use.READ
        self._launch_from([*self._given[:place], blank, *self._given[place + 1 :]])
        still_blank = _same(flat, blank)
        if still_blank.all() and not is_written:
            return Use.READ
        others_differ = [differs for other, differs in enumerate(self._differ_from(self._result)) if other != place]
        if any(others_differ) or still_blank.all() or not (_same(flat, result) | (still_blank & unchanged)).all():
            return Use.UPDATED
        if not _has_floats(flat):
            return Use.OVER_ZEROS
        return Use.PARTLY_FILLED if still_blank.any() else Use.FILLED

    def restore(self, starts: Sequence[Any] | None = None) -> None:
        for flat, start in zip(self._buffers, starts or self._given, strict=True):
            flat.copy_(start)


def _nudged(flat: Any) -> Any:
    """Return a copy with each float's last bit flipped. That harms no kernel, but shows what it overwrites."""
    copy = flat.clone()
    if _has_floats(flat):
        _bytes(copy)[:, 0] ^= 1
    return copy
