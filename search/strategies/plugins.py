"""Users' own strategies: loading them, and keeping their mistakes from looking like ours."""

import contextlib
import importlib
import sys
import traceback
import types
from collections.abc import Callable, Hashable, Iterator
from functools import cache, partial

from tunefleet.core.errors import InputError, TuneError, suggest
from tunefleet.core.results import Status
from tunefleet.core.values import Config
from tunefleet.search.objectives import Outcome
from tunefleet.search.space.space import Space
from tunefleet.search.strategies.base import Strategy

Factory = Callable[[Space, int], Strategy]

_MOST_REPEATS = 10_000
_given: dict[str, type[Strategy]] = {}
"""The classes that the running program has passed, by the names that `name_of` gave them."""


def _is_strategy_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Strategy)


def name_of(strategy: type[Strategy]) -> str:
    """Return the name under which a job records a class. This process finds it even if it cannot be imported."""
    if not _is_strategy_class(strategy):
        raise InputError(f"--strategy: {strategy!r} is neither a name nor a subclass of tunefleet.Strategy")
    name = f"{strategy.__module__}:{strategy.__qualname__}"
    _given[name] = strategy
    return name


def is_foreign(name: str) -> bool:
    """Whether it is a user's strategy that is not already part of the running program."""
    where = name.rpartition(":")[0]
    return bool(where) and name not in _given and where not in sys.modules


@contextlib.contextmanager
def _blamed_on(name: str) -> Iterator[None]:
    """Turn whatever a user's code raises into an error that names the strategy and the line."""
    try:
        yield
    except TuneError:
        raise
    except (Exception, SystemExit) as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        is_users_line = frame.filename != __file__ and "importlib" not in frame.filename
        place = f" at {frame.filename}:{frame.lineno}" if is_users_line else ""
        raise InputError(f"--strategy {name} raised {type(error).__name__}{place}: {error}") from None


@cache
def _run_file(file: str, source: str) -> types.ModuleType:
    """As with an import, a file runs once however often it is asked for. An edit makes it another."""
    module = types.ModuleType("tunefleet_strategy")
    sys.modules[module.__name__] = module
    exec(compile(source, file, "exec"), vars(module))
    return module


def _load_module(where: str, source: str) -> types.ModuleType:
    if where.endswith(".py"):
        return _run_file(where, source)
    return importlib.import_module(where)


def load_plugin(name: str, source: str) -> Factory:
    """`name` is module:Class or, with that file's `source`, file.py:Class."""
    if name in _given:
        return partial(_Guarded, name, _given[name])
    where, _, attribute = name.rpartition(":")
    with _blamed_on(name):
        module = _load_module(where, source)
    classes = {key: value for key, value in vars(module).items() if _is_strategy_class(value)}
    if attribute not in classes:
        hint = suggest(attribute, classes.keys() - {"Strategy"})
        raise InputError(f"--strategy: {where} has no subclass of tunefleet.Strategy named {attribute!r}. {hint}")
    return partial(_Guarded, name, classes[attribute])


class _Guarded(Strategy):
    """Wraps a user's strategy, checks its proposals, and ends the search if it only repeats itself."""

    def __init__(self, name: str, strategy: type[Strategy], space: Space, seed: int) -> None:
        super().__init__(space, seed)
        self._name = name
        with _blamed_on(name):
            self._inner = strategy(space, seed)
        self.adaptive = self._inner.adaptive
        self._inner.taken = self.taken
        self._inner.learned_from = self.learned_from
        self._inner.hints = lambda: self.hints()  # The job sets `hints` later.

    def propose(self) -> Config | None:
        self._inner.objective = self.objective  # The study sets it later, too.
        for _ in range(_MOST_REPEATS + len(self.taken)):
            if self.space.exact and len(self.taken) >= self.space.size:
                return None
            with _blamed_on(self._name):
                config = self._inner.propose()
            if config is None:
                return None
            if not _looks_like_config(config) or config not in self.space:
                raise InputError(f"--strategy {self._name} proposed {config!r}, which is not in the space")
            if self.space.key(config) not in self.taken:
                return self.space.listed(config)
        return None

    def learn(self, config: Config, status: Status, time_ms: float | None) -> None:
        self._inner.objective = self.objective
        with _blamed_on(self._name):
            self._inner.learn(dict(config), status, time_ms)

    def weigh(self, config: Config, outcome: Outcome) -> None:
        with _blamed_on(self._name):
            self._inner.weigh(dict(config), outcome)

    def finish(self) -> None:
        with _blamed_on(self._name):
            self._inner.finish()


def _looks_like_config(proposal: object) -> bool:
    return isinstance(proposal, dict) and all(isinstance(value, Hashable) for value in proposal.values())
