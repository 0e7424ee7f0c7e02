"""Turns what a kernel's code raises into a trial's failure, with the place in the user's own file."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from tunefleet.backends.python.modules import KernelModules
from tunefleet.core.errors import TuneError
from tunefleet.core.results import Status
from tunefleet.devices.backend import TrialError
from tunefleet.devices.gpu.driver import DriverError

# By the names of an exception's classes, since the libraries that define them need not be installed.
_STATUSES = {
    Status.LAUNCH_ERROR: {"OutOfResources", "OutOfMemoryError", "MemoryError"},
    Status.MEMORY_ERROR: {"IndexError"},
    Status.COMPILE_ERROR: {
        "SyntaxError",
        "NumbaError",
        "UnsupportedBytecodeError",
        "CompilationError",
        "PTXASError",
        "CompileException",
        "TorchDynamoException",
    },
}
_MOST_FRAMES = 6
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


@contextmanager
def blaming(modules: KernelModules, usual: Status) -> Iterator[None]:
    """Raise a TrialError for whatever the block raises. One that tells nothing of its kind has the `usual` status."""
    try:
        yield
    except (TrialError, TuneError, DriverError):
        raise
    except BaseException as error:
        raise _failure(error, modules, usual) from None


def _failure(error: BaseException, modules: KernelModules, usual: Status) -> TrialError:
    message = _message(error, modules)
    if isinstance(error, ModuleNotFoundError):
        advice = "Install it where the kernel runs. A module of your own must lie beside the code, or be on PYTHONPATH."
        return TrialError(Status.COMPILE_ERROR, f"{message}\n{advice}", bad_workload=True)
    if isinstance(error, FileNotFoundError):
        message += "\nA data file must be listed in `files`, by its path from the workload file."
    kinds = {kind.__name__ for kind in type(error).__mro__}
    status = next((status for status, names in _STATUSES.items() if names & kinds), usual)
    if status is Status.COMPILE_ERROR:
        return TrialError(status, message, first_error=message.partition("\n")[0])
    if status is Status.CRASHED and not isinstance(error, OSError):  # That one may be the machine's.
        return TrialError(status, message, own_process=True)
    return TrialError(status, message)


def _message(error: BaseException, modules: KernelModules) -> str:
    """It starts with the innermost place in the workload's files, and ends with the calls that led there."""
    own = _own_frames(error, modules)
    text = _COLOUR.sub("", str(error)).strip()
    if not text and own:  # A bare `assert` has none.
        text = own[-1].line or ""
    if error.__cause__ and str(error.__cause__) not in text:
        text += f"\n{type(error.__cause__).__name__}: {_COLOUR.sub('', str(error.__cause__)).strip()}"
    place = _place_named_by(error, text, modules)
    if not place:
        place = f"{own[-1].filename}:{own[-1].lineno}" if own else modules.source
    lines = [f"{place}: error: {type(error).__name__}: {text}"]
    lines += [f"  {each.filename}:{each.lineno}, in {each.name}: {each.line}" for each in own[::-1][:_MOST_FRAMES]]
    return "\n".join(lines).replace(f"{modules.root}/", "")


def _own_frames(error: BaseException, modules: KernelModules) -> list[traceback.FrameSummary]:
    """Triton's interpreter wraps what each of its functions raises, so the calls go on in the cause."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename.startswith(str(modules.folder))]
    if type(error).__name__ == "InterpreterError" and error.__cause__:
        own += _own_frames(error.__cause__, modules)
    return own


def _place_named_by(error: BaseException, text: str, modules: KernelModules) -> str:
    """A compiler raises in its own code, and names the user's line in its message."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}:{error.lineno}"
    if place := _place_in_quoted_function(error, modules):
        return place
    for name, line in re.findall(r'File "([^"]+)", line (\d+)', text):
        if (modules.root / name).is_relative_to(modules.folder) and (modules.root / name).exists():
            return f"{name}:{line}"
    return ""


def _place_in_quoted_function(error: BaseException, modules: KernelModules) -> str:
    """Triton gives a function's text without its indentation, and a line within that. A callee's error is the cause."""
    if error.__cause__ and (place := _place_in_quoted_function(error.__cause__, modules)):
        return place
    function = getattr(error, "src", None)
    line = getattr(getattr(error, "node", None), "lineno", None)
    if not isinstance(function, str) or not line:
        return ""
    for file in sorted(modules.folder.rglob("*.py")):
        before, found, _ = _unindented(file.read_text(errors="replace")).partition(_unindented(function).strip())
        if found:
            lines_before = before.count("\n")
            return f"{file}:{lines_before + line}"
    return ""


def _unindented(text: str) -> str:
    return "\n".join(line.strip() for line in text.split("\n"))
