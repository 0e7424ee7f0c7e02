"""Writes a small workload to start from."""

import re
from pathlib import Path

from tunefleet.core.errors import InputError, suggest
from tunefleet.workloads.language_record import Language
from tunefleet.workloads.languages import BUILT_IN, usual_language

_FOLDER = Path(__file__).parents[1] / "starter"


def write_starter(folder: Path, language: str | None = None) -> list[Path]:
    """Return the files, the workload file first. Overwrites nothing."""
    texts = {folder / name: text for name, text in _starter_files(_find(language)).items()}
    taken = [str(path) for path in texts if path.exists()]
    if taken:
        raise InputError(f"{', '.join(taken)} would be overwritten. Name another folder: tune init FOLDER")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, text in texts.items():
            path.write_text(text)
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror}") from None
    return list(texts)


def _find(language: str | None) -> Language:
    if language is None:
        return usual_language(has_grid=True)
    name = language.strip().lower()
    if name not in BUILT_IN:
        raise InputError(f"--language: there is no starter in {language!r}. {suggest(name, BUILT_IN)}")
    return BUILT_IN[name]


def _starter_files(language: Language) -> dict[str, str]:
    """Languages that launch alike share a workload file. CUDA and HIP share the kernel too."""
    template = _kernel_template(language)
    kernel_name = f"saxpy{language.suffixes[0]}"
    workload = template.with_suffix(".toml").read_text()
    return {
        "saxpy.toml": re.sub(r'(?m)^source = "[^"]*"', f'source = "{kernel_name}"', workload),
        "reference.py": (_FOLDER / "reference.py").read_text(),
        kernel_name: template.read_text(),
    }


def _kernel_template(language: Language) -> Path:
    if language.imports_modules:
        return _FOLDER / "module.py"
    if language.counts_blocks:
        return _FOLDER / "blocks.cu"
    if language.launch == "call":
        return _FOLDER / f"call{language.suffixes[0]}"
    return _FOLDER / "saxpy.cl"
