"""Some shared file systems have no `flock`: Lustre without its option of that name, and NFS without its daemon."""

import errno
import fcntl
from pathlib import Path

_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def is_unsupported(error: OSError) -> bool:
    """Whether `flock` has failed because the file system lacks it."""
    return error.errno in _UNSUPPORTED


def lacks_flock(path: Path) -> bool:
    """Try it on a file that nobody locks. A folder would not show it."""
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return is_unsupported(error)
    return False
