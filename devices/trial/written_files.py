"""Compares the files that a program writes with those that the default config wrote."""

import hashlib
import shutil
from pathlib import Path

from tunefleet.core.results import Status
from tunefleet.devices.backend import Program, TrialError
from tunefleet.devices.protocol import Case

_PIECE_BYTES = 1 << 20


def keep_written(case: Case, program: Program) -> None:
    """Take them as the case's answers."""
    if program.written and not any(path.stat().st_size for path in program.written.values()):
        raise TrialError(Status.WRONG_RESULT, "every output is empty, so a run that does no work would pass")
    for number, path in enumerate(program.written.values()):
        shutil.copyfile(path, _answer(case, number))


def compare_written(case: Case, program: Program) -> None:
    """Until the default config has given its answers, all passes."""
    faults = []
    sketches: dict[str, list[float]] = {}
    for number, (name, path) in enumerate(program.written.items()):
        answer = _answer(case, number)
        if answer.exists() and (offset := _first_difference(path, answer)) is not None:
            sizes = f"{path.stat().st_size:,} bytes against {answer.stat().st_size:,}"
            faults.append(f"{name}: it differs from the default config's, first at byte {offset:,} ({sizes})")
            with path.open("rb") as file:  # Configs that write the same may outvote the default.
                sketches[f"{number} {hashlib.file_digest(file, 'sha256').hexdigest()}"] = []
    if faults:
        raise TrialError(Status.WRONG_RESULT, "\n".join(faults), sketches=sketches)


def _answer(case: Case, number: int) -> Path:
    return case.folder / f"written-{number}"


def _first_difference(path: Path, other: Path) -> int | None:
    offset = 0
    with path.open("rb") as ours, other.open("rb") as theirs:
        while (a := ours.read(_PIECE_BYTES)) == (b := theirs.read(_PIECE_BYTES)):
            if not a:
                return None
            offset += len(a)
    unequal = (place for place, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)
    return offset + next(unequal, min(len(a), len(b)))
