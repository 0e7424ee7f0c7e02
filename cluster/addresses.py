"""A cluster's address as a user types it, and the token that goes with it."""

import os
import re
from pathlib import Path
from urllib.parse import urlsplit

from tunefleet.core.errors import InputError

FORMS = "Give `auto`, the head's HOST:PORT (usually 6379), or its Jobs URL, such as http://HOST:8265."
TOKEN_HINT = "Put the cluster's token in RAY_AUTH_TOKEN, or its file in RAY_AUTH_TOKEN_PATH."


class UnknownRunError(InputError):
    """An address leads to a cluster that has no record of a run. It may be another cluster than before."""


def read_address(typed: str | None) -> str | None:
    """Return `auto`, HOST:PORT or a URL, or None for a Ray of the job's own. TUNE_ADDRESS is the default."""
    if typed is None:
        typed = os.environ.get("TUNE_ADDRESS", "")
    address = typed.strip().rstrip("/")
    if address.lower() in ("", "local"):
        return None
    if address.lower() == "auto":
        return "auto"
    if re.search(r"[@?#]", address):  # It is not quoted, since it may hold a secret.
        raise InputError(f"--address: it takes no credentials or options. {TOKEN_HINT}")
    as_url = address if "://" in address else f"//{address}"
    try:
        parts = urlsplit(as_url)
        port = parts.port
    except ValueError as error:
        raise InputError(f"--address {address}: {error}. {FORMS}") from None
    is_url = parts.scheme in ("http", "https")
    is_host_and_port = not parts.scheme and port and not parts.path
    if not parts.hostname or not (is_url or is_host_and_port):
        raise InputError(f"--address {address}: this is not an address that tunefleet can use. {FORMS}")
    return parts.geturl().removeprefix("//")


def is_jobs_url(address: str | None) -> bool:
    return address is not None and "://" in address


def find_token() -> str | None:
    """Look where Ray does."""
    if token := os.environ.get("RAY_AUTH_TOKEN", "").strip():
        return token
    named = os.environ.get("RAY_AUTH_TOKEN_PATH")
    file = Path(os.path.expanduser(named or "~/.ray/auth_token"))
    try:
        return file.read_text(errors="replace").strip() or None
    except OSError as error:
        if named:
            raise InputError(f"RAY_AUTH_TOKEN_PATH: {named} cannot be read: {error.strerror}") from None
        return None


def refused_token(address: str) -> InputError:
    cause = "refuses the token" if find_token() else "needs a token"
    return InputError(f"the cluster at {address} {cause}. {TOKEN_HINT}")


def without_token(text: str) -> str:
    token = find_token()
    if not token:
        return text
    return text.replace(token, "[token]")
