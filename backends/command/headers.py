"""Has GCC and Clang tell which headers a build has read. Variables ask them, since the build's words are not ours."""

import os
import re
import tempfile
from contextlib import ExitStack
from pathlib import Path

_WORD_OF_A_RULE = re.compile(r"(?:\\ |\S)+")


class HeaderLog(ExitStack):
    """Make one before a build, and give that its `variables`."""

    def __init__(self, scratch: Path) -> None:
        super().__init__()
        own_folder = Path(self.enter_context(tempfile.TemporaryDirectory(dir=scratch)))
        self._rules = own_folder / "gcc"
        self._listing = own_folder / "clang"
        self._listing.touch()
        self._began_ns = self._listing.stat().st_ctime_ns
        descriptor = self.enter_context(self._rules.open("wb")).fileno()
        # GCC takes a space for the end of the path.
        rules = f"/proc/{os.getpid()}/fd/{descriptor}" if " " in str(self._rules) else str(self._rules)
        self.variables = {
            "SUNPRO_DEPENDENCIES": rules,
            "CC_PRINT_HEADERS": "1",
            "CC_PRINT_HEADERS_FILE": str(self._listing),
        }

    def headers(self, folder: Path) -> set[str]:
        """Return those with an absolute path, but for any that the build itself has written."""
        paths = set(os.fsdecode(self._listing.read_bytes()).splitlines())
        # With -MD or -MMD, GCC writes only to the build's own file.
        own_rules = [path for path in folder.rglob("*.d") if path.is_file()]
        for rules in [self._rules, *own_rules]:
            paths.update(_words_of(rules))
        files = [_without_steps_up(path) for path in paths if os.path.isabs(path) and os.path.isfile(path)]
        return {path for path in files if os.stat(path).st_ctime_ns < self._began_ns}


def _words_of(rules: Path) -> list[str]:
    words = _WORD_OF_A_RULE.findall(os.fsdecode(rules.read_bytes()))
    return [re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in words]


def _without_steps_up(path: str) -> str:
    """After a link, `..` leads elsewhere than it seems to."""
    return os.path.realpath(path) if "/../" in path else path
