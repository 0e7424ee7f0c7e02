"""The process in which a user's strategy runs, for all the studies of a job."""

from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

from tunefleet.cluster.settings import Settings
from tunefleet.core.errors import TuneError
from tunefleet.core.values import Key
from tunefleet.devices.user_code.serving import connect, requests_on
from tunefleet.search.strategies import find_strategy
from tunefleet.search.strategies.base import Strategy
from tunefleet.search.strategies.hints import Hint
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.spaces import build_space


class _Host:
    """Holds the strategy of each study, and calls its methods as `own_strategies` asks."""

    def __init__(self, connection: Connection, settings: Settings) -> None:
        self._connection = connection
        self._settings = settings
        self._strategies: dict[str, Strategy] = {}
        self._announce("")
        self._factory = find_strategy(settings.strategy, settings.strategy_source)

    def answer(self, study: str, taken: list[Key], method: str, arguments: Sequence[Any]) -> tuple[object, list[str]]:
        """Return the method's result, and the labels of the hints that the strategy has used."""
        if method == "make":
            self._strategies[study] = self._make(Instance(*arguments))
            return self._strategies[study].adaptive, []
        strategy = self._strategies[study]
        strategy.taken.update(taken)
        self._announce(f": {method}()")
        result = getattr(strategy, method)(*arguments)
        return result, [hint.label for hint in strategy.learned_from]

    def _make(self, instance: Instance) -> Strategy:
        space = build_space(instance)
        self._announce("")
        strategy = self._factory(space, self._settings.seed)
        strategy.objective = instance.workload.objective
        strategy.hints = self._hints
        return strategy

    def _hints(self) -> list[Hint]:
        self._connection.send(())  # An empty answer asks for them.
        hints: list[Hint] = self._connection.recv()
        self._announce("")
        return hints

    def _announce(self, call: str) -> None:
        """Say that the user's code is about to run. That starts its time limit, and names it should it crash."""
        self._connection.send(f"--strategy {self._settings.strategy}{call}")


def main() -> None:
    connection = connect()
    try:
        host = _Host(connection, connection.recv())
    except TuneError as error:
        connection.send(error)
        return
    connection.send(())
    for request in requests_on(connection):
        try:
            connection.send(host.answer(*request))
        except TuneError as error:
            connection.send(error)


if __name__ == "__main__":
    main()
