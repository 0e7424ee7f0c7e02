"""Gives the user's files and lines to the log of a compiler that ignores `#line`, as NVIDIA's and Oclgrind's do."""

import re

_LINE_DIRECTIVE = re.compile(r'\s*#\s*line\s+(\d+)(?:\s+"(.*)")?')


def with_own_lines(log: str, text: str, text_name: str) -> str:
    """`text_name` is what the compiler calls the whole text that it was given."""
    if text_name not in log:
        return log
    places = _places(text)
    place_in_text = rf"(?m)(?:^|(?<= )){re.escape(text_name)}:(\d+)"
    return re.sub(place_in_text, lambda found: places.get(int(found[1]), found[0]), log)


def _places(text: str) -> dict[int, str]:
    """Return `file:line` by the number of each line that follows a directive."""
    places = {}
    file = ""
    shift = 0
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        if file:
            places[number] = f"{file}:{number + shift}"
        if directive := _LINE_DIRECTIVE.match(line):
            shift = int(directive[1]) - number - 1
            file = re.sub(r"\\(.)", r"\1", directive[2] or "") or file
    return places
