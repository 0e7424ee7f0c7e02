"""The small workload of the contract, whose parameter `V` chooses among named behaviours."""

import json
from collections.abc import Iterable
from pathlib import Path

from tunefleet.workloads.languages import find_language

_ONE_THREAD = "[launch]\nglobal = [1]\nlocal = [1]"


def source_file(language: str) -> str:
    return f"kernel{find_language(language).suffixes[0]}"


def write_faulty_workload(
    folder: Path,
    language: str,
    source: str,
    names: Iterable[str],
    *,
    reference: str | None = "2 * x",
    access: str = "out",
    fill: str = "random",
    space: str = "",
) -> Path:
    """Write it, and return its file. The first name is the default config.

    `reference` is a NumPy expression of `x`, and of `y` if that is `inout`. `fill` fills `x`, and `space` is added to
    the [space] table.
    """
    folder.mkdir(parents=True, exist_ok=True)
    (folder / source_file(language)).write_text(source)
    if reference:
        inputs = "x, y" if access == "inout" else "x"
        (folder / "reference.py").write_text(f"import numpy as np\ndef answer({inputs}): return {reference}\n")
    path = folder / "faulty.toml"
    path.write_text(f"""
arguments = [
    {{ name = "n", type = "int", value = "n" }},
    {{ name = "x", type = "float", shape = ["n"], fill = "{fill}" }},
    {{ name = "y", type = "float", shape = ["n"], access = "{access}" }},
]
[kernel]
source = "{source_file(language)}"
function = "run"
[problem]
n = 1000
[space]
parameters = {{ V = {json.dumps(list(names))} }}
{space}
{_ONE_THREAD if find_language(language).launch == "grid" else ""}
[check]
{'reference = "reference.py:answer"' if reference else ""}
""")
    return path
