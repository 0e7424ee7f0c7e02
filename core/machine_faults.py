"""Tells from a failure's message whether the machine may be at fault. A message is all that such a failure leaves."""

import re

from tunefleet.core.results import Result, Status

_MISSING = (
    r"No such file|file not found|not found$|cannot find|cannot execute|unable to execute|undefined reference"
    r"|cannot open shared|could not be started|No module named|(cannot|could not) open source file"
)
_BAD_DISK = r"No space left|quota exceeded|Permission denied|Read-only file system|Input/output error|Stale file handle"
_TOO_LARGE = (
    r"File too large|size limit|out of memory|memory exhausted|Cannot allocate"
    r"|OUT_OF_HOST_MEMORY|ALLOCATION_FAILURE|cannot be allocated|cannot build|MemoryError|bad_alloc"
)
_TAKEN = r"Too many open files|Resource temporarily unavailable|Address already in use|Connection refused"
_ENDED_FROM_OUTSIDE = r"SIGKILL|SIGTERM|SIGXFSZ|Killed|ended by signal|stopped answering|was lost"

_LACK = re.compile(f"{_MISSING}|{_BAD_DISK}")
_ANY = re.compile("|".join([_MISSING, _BAD_DISK, _TOO_LARGE, _TAKEN, _ENDED_FROM_OUTSIDE]), re.MULTILINE)


def may_be_the_machines(message: str) -> bool:
    return bool(_ANY.search(message))


def lack_in(message: str) -> str:
    """Return the last line that tells of a missing file, program or module, or of an unusable disk, or ''."""
    return next((line.strip() for line in reversed(message.splitlines()) if _LACK.search(line)), "")


def lack_of(result: Result) -> str:
    """Return what a trial has lacked, if so. What a kernel was seen to do wrong is its own, whatever it has printed."""
    if result.status not in (Status.COMPILE_ERROR, Status.LAUNCH_ERROR, Status.CRASHED):
        return ""
    if result.is_misdeed and "exit_code" not in result.extra:
        return ""
    return lack_in(result.message)
