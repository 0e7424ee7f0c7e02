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
from tunefleet.cluster.progress import Progress, StudyProgress, WorkerProgress
from tunefleet.core.values import format_config
from tunefleet.reports.units import format_metrics, format_ms, format_seconds, format_statuses

_LINE_EVERY_S = 5.0
_MOST_LINES = 8
"""More studies than this share one line."""
_MOST_STUDIES = 4
_MOST_WORKERS = 12
_MOST_CPUS = 8
_LONGEST_BAR = 1e15
"""A space may have more configs than a float can count."""


@contextlib.contextmanager
def watching() -> Iterator[Callable[[Progress], None]]:
    """Yield a function for `on_progress`."""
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
    """Writes each notice once, and a line for each study that has changed, every few seconds."""

    def __init__(self, write: Callable[[str], None]) -> None:
        self._write = write
        self._has_heading = False
        self._notices_shown = 0
        self._due_s = 0.0
        self._last_lines: dict[int, str] = {}

    def show_notices(self, progress: Progress) -> None:
        if not self._has_heading:
            self._write(_heading(progress))
            self._has_heading = True
        for notice in progress.notices[self._notices_shown :]:
            self._write(notice)
        self._notices_shown = len(progress.notices)

    def show(self, progress: Progress) -> None:
        self.show_notices(progress)
        is_over = all(study.stage == "done" for study in progress.studies)
        if progress.elapsed_s < self._due_s and not is_over:
            return
        if len(progress.studies) > _MOST_LINES:
            self._due_s = progress.elapsed_s + _LINE_EVERY_S
            self._write(f"[{_clock(progress)}] {_tally(progress)}")
            return
        for number, study in enumerate(progress.studies):
            line = f"{_label(study, progress)} {_count(study)} {_findings(study)}".strip()
            if study.done and line != self._last_lines.get(number):
                self._last_lines[number] = line
                self._due_s = progress.elapsed_s + _LINE_EVERY_S
                self._write(f"[{_clock(progress)}] {line}")


def _tally(progress: Progress) -> str:
    finished = sum(study.stage == "done" for study in progress.studies)
    trials = sum(study.done for study in progress.studies)
    return f"{finished:,} of {len(progress.studies):,} studies done, {trials:,} trial(s)"


def _count(study: StudyProgress) -> str:
    about = "~" if study.planned_is_a_guess else ""
    return f"{study.done:,}/{about}{study.planned:,}"


def _heading(progress: Progress) -> str:
    devices = ", ".join(dict.fromkeys(study.device for study in progress.studies)) or "no device yet"
    heading = f"job {progress.job}: tuning {progress.workload} on {devices}"
    if progress.workers:
        heading += f", {len(progress.workers)} worker(s)"
    return heading


def _label(study: StudyProgress, progress: Progress) -> str:
    label = format_config(study.problem)
    # A job may have thousands of studies, so two of them have to tell whether it has several devices.
    devices = {progress.studies[0].device, study.device, progress.studies[-1].device}
    if len(devices) > 1:
        label += f" on {study.device}"
    return label


def _clock(progress: Progress) -> str:
    clock = format_seconds(progress.elapsed_s)
    if progress.remaining_s:
        clock += f", {format_seconds(progress.remaining_s)} left"
    return clock


def _findings(study: StudyProgress) -> str:
    parts = []
    if study.best_metrics:
        parts.append(f"best {format_metrics(study.best_metrics)}")
    elif study.best_ms:
        best = f"best {format_ms(study.best_ms)}"
        if study.default_ms:
            best += f" (about {study.default_ms / study.best_ms:,.1f}x default)"
        parts.append(best)
    if study.statuses:
        parts.append(format_statuses(study.statuses))
    if study.stage == "final":
        parts.append("running the final")
    return "; ".join(parts)


def _text(text: str, style: str = "") -> Text:
    return Text(plain(text), style=style, no_wrap=True, overflow="ellipsis")


def _view(progress: Progress) -> RenderableType:
    parts: list[RenderableType] = [_text(f"{progress.workload}  {_clock(progress)}", "bold")]
    # Those under way come first, then those that wait, then those that are done.
    studies = sorted(progress.studies, key=lambda study: (study.stage == "done", not study.done))
    for study in studies[:_MOST_STUDIES]:
        parts += _study_view(study, progress)
    if len(studies) > _MOST_STUDIES:
        parts.append(_text(f"and {len(studies) - _MOST_STUDIES} more studies; {_tally(progress)}", "dim"))
    for worker in progress.workers[:_MOST_WORKERS]:
        parts.append(_text(_worker_line(worker), "dim"))
    if len(progress.workers) > _MOST_WORKERS:
        parts.append(_text(f"and {len(progress.workers) - _MOST_WORKERS} more workers", "dim"))
    return Group(*parts)


def _study_view(study: StudyProgress, progress: Progress) -> list[RenderableType]:
    total = max(1, min(study.planned, _LONGEST_BAR))
    count = _text(f"{_count(study)}  {_label(study, progress)}")
    bar = Table.grid(padding=(0, 1))
    bar.add_row(ProgressBar(total, study.done, width=30), count)
    parts: list[RenderableType] = [bar, _text(f"  {_findings(study)}")]
    if study.best_config is not None:
        parts.append(_text(f"  {format_config(study.best_config)}", "green"))
    return parts


def _worker_line(worker: WorkerProgress) -> str:
    cpus = ""
    if 0 < len(worker.cpus) <= _MOST_CPUS:
        cpus = "cpu " + ",".join(map(str, worker.cpus))
    doing = format_config(worker.config) if worker.config else worker.state
    return f"{worker.name}  {cpus}  {worker.done:>4} done  {doing}"
