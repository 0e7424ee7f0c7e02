"""Users' own strategies: loading them, and keeping their mistakes from looking like ours."""

import contextlib
import importlib
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from functools import cache, partial

from tunefleet.core.errors import InputError, TuneError, suggest
from tunefleet.core.results import Status
from tunefleet.core.values import Config
from tunefleet.search.space.space import Space
from tunefleet.search.strategies.base import Strategy

Factory = Callable[[Space, int], Strategy]

_MOST_REPEATS = 10_000
_given: dict[str, type[Strategy]] = {}


def name_of(strategy: type[Strategy]) -> str:
    """Return the name under which a job records a class. This process finds it even if it cannot be imported."""
    if not (isinstance(strategy, type) and issubclass(strategy, Strategy)):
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
    try:
        yield
    except TuneError:
        raise
    except (Exception, SystemExit) as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = (
            ""
            if frame.filename == __file__ or "importlib" in frame.filename
            else f" at {frame.filename}:{frame.lineno}"
        )
        raise InputError(f"--strategy {name} raised {type(error).__name__}{place}: {error}") from None


@cache
def _run_file(file: str, source: str) -> types.ModuleType:
    """As with an import, a file runs once however often it is asked for. An edit makes it another."""
    module = sys.modules["tunefleet_strategy"] = types.ModuleType("tunefleet_strategy")
    exec(compile(source, file, "exec"), vars(module))
    return module


def load_plugin(name: str, source: str) -> Factory:
    """`name` is module:Class or, with that file's `source`, file.py:Class."""
    if name in _given:
        return partial(_Guarded, name, _given[name])
    where, _, attribute = name.rpartition(":")
    with _blamed_on(name):
        module = _run_file(where, source) if where.endswith(".py") else importlib.import_module(where)
    classes = {key: each for key, each in vars(module).items() if isinstance(each, type) and issubclass(each, Strategy)}
    if attribute not in classes:
        hint = suggest(attribute, classes.keys() - {"Strategy"})
        raise InputError(f"--strategy: {where} has no subclass of tunefleet.Strategy named {attribute!r}. {hint}")
    return partial(_Guarded, name, classes[attribute])


class _Guarded(Strategy):
    def __init__(self, name: str, strategy: type[Strategy], space: Space, seed: int) -> None:
        super().__init__(space, seed)
        with _blamed_on(name):
            self._name, self._inner = name, strategy(space, seed)
        self.adaptive = self._inner.adaptive
        self._inner.taken, self._inner.learned_from = self.taken, self.learned_from
        self._inner.hints = lambda: self.hints()

    def propose(self) -> Config | None:
        for _ in range(_MOST_REPEATS + len(self.taken)):
            with _blamed_on(self._name):
                config = self._inner.propose() if len(self.taken) < self.space.size or not self.space.exact else None
            if config is None:
                return None
            if not isinstance(config, dict) or not all(map(_is_hashable, config.values())) or config not in self.space:
                raise InputError(f"--strategy {self._name} proposed {config!r}, which is not in the space")
            if self.space.key(config) not in self.taken:
                return self.space.listed(config)
        return None

    def learn(self, config: Config, status: Status, time_ms: float | None) -> None:
        with _blamed_on(self._name):
            self._inner.learn(dict(config), status, time_ms)

    def finish(self) -> None:
        with _blamed_on(self._name):
            self._inner.finish()


def _is_hashable(value: object) -> bool:
    return type(value).__hash__ is not None
