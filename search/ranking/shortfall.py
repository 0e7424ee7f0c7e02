"""Says why a study whose configs were correct has none that may win."""

import math
from collections.abc import Sequence

from tunefleet.core.values import Config, format_config
from tunefleet.search.messages import Finalist
from tunefleet.search.objectives import Outcome


class Shortfall:
    def __init__(self) -> None:
        self.metrics: dict[str, None] = {}
        """The names of all that correct configs have had."""
        self._count = 0
        self._nearest: tuple[tuple[int, float], Config, Outcome] | None = None

    def add(self, config: Config, outcome: Outcome) -> None:
        self.metrics |= dict.fromkeys(outcome.metrics)
        if not outcome.unmet:
            return
        self._count += 1
        misses = [math.inf if excess is None else excess for excess in outcome.excesses]
        misses += [math.inf for loss in outcome.losses if loss is None]
        distance = (sum(miss > 0 for miss in misses), max(misses))
        if self._nearest is None or distance < self._nearest[0]:
            self._nearest = (distance, config, outcome)

    def explanation(self) -> str:
        if self._nearest is None:
            return ""
        (_, worst_miss), config, outcome = self._nearest
        text = f"none of {self._count:,} correct config(s) may win. Nearest is {format_config(config)}: {outcome.unmet}"
        if worst_miss == math.inf:
            text += f". The metrics are {', '.join(self.metrics)}"
        return text


def meters_failure(finalists: Sequence[Finalist]) -> str:
    """Say why no finalist was metered, if so. That is the machine's fault, and lesser configs must not win by it."""
    results = [finalist.result for finalist in finalists if finalist.result.ok]
    if results and all(result.extra.get("unmetered") for result in results):
        return f"in the final, {results[0].message}"
    return ""
