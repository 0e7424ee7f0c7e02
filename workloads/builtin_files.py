"""Where the built-in workloads lie."""

from pathlib import Path


def builtin_files() -> dict[str, Path]:
    """Return each built-in workload's file, in the order of their names."""
    files = {path.stem: path for path in Path(__file__).parent.glob("builtin/*/*.toml")}
    return dict(sorted(files.items()))
