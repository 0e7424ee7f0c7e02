"""Shows a running job on stderr: a live view on a terminal, and plain lines anywhere else."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from tunefleet.cli.output import note, plain
from tunefleet.cluster.progress import Progress, StudyProgress
from tunefleet.core.values import format_config
from tunefleet.reports.units import format_ms, format_seconds, format_statuses

_LINE_EVERY_S = 5.0
_MOST_STUDIES, _MOST_WORKERS = 4, 12


@contextlib.contextmanager
def watching() -> Iterator[Callable[[Progress], None]]:
    console = Console(stderr=True)
    if not sys.stderr.isatty() or console.is_dumb_terminal:
        yield _Lines(note).show
        return
    with Live(Text("starting"), console=console, auto_refresh=False, transient=True) as live:
        lines = _Lines(lambda text: console.print(Text(plain(text)), soft_wrap=True))

        def show(progress: Progress) -> None:
            lines.show_notices(progress)
            live.update(_view(progress), refresh=True)

        yield show


class _Lines:
    def __init__(self, write: Callable[[str], None]) -> None:
        self._write = write
        self._notices: int | None = None
        self._due_s = 0.0
        self._last: dict[int, str] = {}

    def show_notices(self, progress: Progress) -> None:
        if self._notices is None:
            devices = ", ".join(dict.fromkeys(study.device for study in progress.studies)) or "no device yet"
            workers = f", {len(progress.workers)} worker(s)" if progress.workers else ""
            self._write(f"job {progress.job}: tuning {progress.workload} on {devices}{workers}")
        for notice in progress.notices[self._notices or 0 :]:
            self._write(notice)
        self._notices = len(progress.notices)

    def show(self, progress: Progress) -> None:
        self.show_notices(progress)
        if progress.elapsed_s < self._due_s and any(study.stage != "done" for study in progress.studies):
            return
        for number, study in enumerate(progress.studies):
            line = f"{_label(study, progress)} {study.done:,}/{study.planned:,} {_standing(study)}".strip()
            if study.done and line != self._last.get(number):
                self._last[number], self._due_s = line, progress.elapsed_s + _LINE_EVERY_S
                self._write(f"[{_clock(progress)}] {line}")


def _label(study: StudyProgress, progress: Progress) -> str:
    several = any(each.device != study.device for each in (progress.studies[0], progress.studies[-1]))
    return format_config(study.problem) + (f" on {study.device}" if several else "")


def _clock(progress: Progress) -> str:
    left = f", {format_seconds(progress.remaining_s)} left" if progress.remaining_s else ""
    return format_seconds(progress.elapsed_s) + left


def _standing(study: StudyProgress) -> str:
    parts = [f"best {format_ms(study.best_ms)}"] if study.best_ms else []
    if study.best_ms and study.default_ms:
        parts[0] += f" (about {study.default_ms / study.best_ms:,.1f}x default)"
    parts += [format_statuses(study.statuses), "running the final" if study.stage == "final" else ""]
    return "; ".join(filter(None, parts))


def _text(text: str, style: str = "") -> Text:
    return Text(plain(text), style=style, no_wrap=True, overflow="ellipsis")


def _view(progress: Progress) -> RenderableType:
    parts: list[RenderableType] = [_text(f"{progress.workload}  {_clock(progress)}", "bold")]
    studies = sorted(progress.studies, key=lambda study: (study.stage == "done", not study.done))
    for study in studies[:_MOST_STUDIES]:
        bar = Table.grid(padding=(0, 1))
        count = _text(f"{study.done:,}/{study.planned:,}  {_label(study, progress)}")
        bar.add_row(ProgressBar(max(1, min(study.planned, 1e15)), study.done, width=30), count)
        parts += [bar, _text(f"  {_standing(study)}")]
        if study.best_config is not None:
            parts.append(_text(f"  {format_config(study.best_config)}", "green"))
    if len(studies) > _MOST_STUDIES:
        parts.append(_text(f"and {len(studies) - _MOST_STUDIES} more studies", "dim"))
    for worker in progress.workers[:_MOST_WORKERS]:
        cpus = f"cpu {','.join(map(str, worker.cpus))}" if 0 < len(worker.cpus) <= 8 else ""
        doing = format_config(worker.config) if worker.config else worker.state
        parts.append(_text(f"{worker.name}  {cpus}  {worker.done:>4} done  {doing}", "dim"))
    if len(progress.workers) > _MOST_WORKERS:
        parts.append(_text(f"and {len(progress.workers) - _MOST_WORKERS} more workers", "dim"))
    return Group(*parts)
