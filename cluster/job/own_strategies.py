"""Runs a user's strategy in a child process, so that its crash or hang ends the job in good order."""

from concurrent.futures import ThreadPoolExecutor

from tunefleet.cluster.settings import Settings
from tunefleet.cluster.study_setup import StudySetup
from tunefleet.core.results import Status
from tunefleet.core.values import Config, Key
from tunefleet.devices.user_code.process import CodeProcess
from tunefleet.search.objectives import Outcome
from tunefleet.search.strategies import find_strategy
from tunefleet.search.strategies.base import Strategy
from tunefleet.search.strategies.hints import Hint
from tunefleet.search.strategies.plugins import is_foreign


class Strategies:
    """Makes the strategy of each of a job's studies. They share one child, so a user's file is run once."""

    def __init__(self, settings: Settings) -> None:
        self.thread = ThreadPoolExecutor(1, "proposer")
        """Where the models of all the studies work."""
        self._settings = settings
        self._child: CodeProcess | None = None
        if is_foreign(settings.strategy):
            name = f"--strategy {settings.strategy}"
            self._child = CodeProcess("tunefleet.cluster.job.strategy_main", name, settings.build_timeout_s)

    def load(self) -> None:
        """Raise if the strategy cannot be found."""
        if self._child:
            self._child.ask(self._settings)

    def make(self, setup: StudySetup) -> Strategy:
        settings = self._settings
        if self._child:
            return _InChild(self._child, setup, settings.seed)
        factory = find_strategy(settings.strategy, settings.strategy_source)
        return factory(setup.space, settings.seed)

    def close(self) -> None:
        self.thread.shutdown(cancel_futures=True)
        if self._child:
            self._child.close()


class _InChild(Strategy):
    """Stands in for a strategy that lives in the child, where `strategy_main` answers."""

    def __init__(self, child: CodeProcess, setup: StudySetup, seed: int) -> None:
        super().__init__(setup.space, seed)
        self._child = child
        self._study = setup.id
        self._newly_taken: list[Key] = []
        """The child hears of these with the next call."""
        self._offered: dict[str, Hint] = {}
        """The hints that the child has been sent, by label."""
        instance = setup.instance
        self.adaptive = bool(self._call("make", instance.workload, instance.problem, instance.facts))

    def claim(self, config: Config) -> bool:
        self._newly_taken.append(self.space.key(config))
        return super().claim(config)

    def propose(self) -> Config | None:
        config = self._call("propose")
        return config if isinstance(config, dict) else None

    def learn(self, config: Config, status: Status, time_ms: float | None) -> None:
        self._call("learn", config, status, time_ms)

    def weigh(self, config: Config, outcome: Outcome) -> None:
        self._call("weigh", config, outcome)

    def finish(self) -> None:
        self._call("finish")

    def _call(self, method: str, *arguments: object) -> object:
        taken = self._newly_taken
        self._newly_taken = []
        answer = self._child.ask((self._study, taken, method, arguments))
        while not answer:  # It wants the hints first.
            hints = list(self.hints())
            self._offered |= {hint.label: hint for hint in hints}
            answer = self._child.ask(hints)
        result, used_labels = answer
        used_hints = [self._offered[label] for label in used_labels if label in self._offered]
        self.learned_from = dict.fromkeys(used_hints)
        return result
