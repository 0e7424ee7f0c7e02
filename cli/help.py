"""`tune --help`, with its commands in groups."""

from typing import Any

from typer.core import TyperGroup

GROUPS = {
    "Start": ["init", "workloads", "devices", "doctor"],
    "Try a workload": ["check", "space"],
    "Tune": ["submit", "command", "resume", "status", "jobs", "logs", "cancel"],
    "Use the winners": ["best", "export", "gate"],
    "Analyse": ["report", "compare", "history", "sql", "replay"],
    "Keep a store": ["import", "merge", "compact"],
}
_WHOLE_SENTENCE = 200


class Grouped(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for title, names in GROUPS.items():
            rows = [(name.ljust(width), self.commands[name].get_short_help_str(_WHOLE_SENTENCE)) for name in names]
            with formatter.section(title):
                formatter.write_dl(rows)
