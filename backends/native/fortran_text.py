"""Makes Fortran that was not written for a preprocessor safe for one."""

import re

_FIXED_FORM = (".f", ".for")
_COMMENT = re.compile(r"""(?m)^(?![ \t]*#)((?:[^!'"\n]|'[^'\n]*'|"[^"\n]*")*)(!.*)$""")


def is_fixed_form(file: str) -> bool:
    return file.lower().endswith(_FIXED_FORM)


def preprocessed_suffix(fixed_form: bool) -> str:
    return ".F" if fixed_form else ".F90"


def with_safe_comments(text: str, fixed_form: bool) -> str:
    """In a comment, `/*` or a last backslash would swallow the code after it, and a first `C` could be a macro."""
    if fixed_form:
        text = re.sub(r"(?m)^[cC*]", "!", text)
    return _COMMENT.sub(lambda found: found[1] + found[2].replace("/*", "/ *").rstrip("\\ \t\r"), text)
