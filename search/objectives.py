"""What a study aims at: metrics to make small or large, and requirements that a winner must meet."""

import ast
import graphlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from tunefleet.core.errors import InputError
from tunefleet.core.results import Result
from tunefleet.core.values import Config
from tunefleet.search.expressions.evaluate import FAULTS, evaluate_node
from tunefleet.search.expressions.parse import Expression, Scope

TIME = "time_ms"
METER_METRICS = ("energy_j", "power_w")
"""These take long to measure, so only a study that needs them has them."""
Metrics = dict[str, float]
Direction = Literal["minimise", "maximise"]


class Goal(NamedTuple):
    direction: Direction
    metric: str

    def loss(self, value: float) -> float:
        """Return the number that is smaller where the value is better."""
        return value if self.direction == "minimise" else -value

    def __str__(self) -> str:
        return f"{self.direction} {self.metric}"


FASTEST = Goal("minimise", TIME)


@dataclass(frozen=True)
class Objective:
    """Several goals give a front, whose best is the best in the first goal."""

    goals: tuple[Goal, ...] = (FASTEST,)
    requirements: tuple[Expression, ...] = ()

    @property
    def is_time_alone(self) -> bool:
        """Whether a config that is slower than one which may win is ruled out."""
        return self.goals == (FASTEST,)

    @property
    def is_plain(self) -> bool:
        """Whether the fastest correct config wins."""
        return self.is_time_alone and not self.requirements

    @property
    def names(self) -> frozenset[str]:
        """All that its goals and requirements read."""
        return frozenset(goal.metric for goal in self.goals).union(*(each.names for each in self.requirements))

    @cached_property
    def conditions(self) -> dict[str, Expression]:
        """The parts of the requirements, by a text that does not depend on how they were typed."""
        parts = [part for requirement in self.requirements for part in requirement.conjuncts()]
        by_text = {ast.unparse(part.tree): part for part in parts}
        return dict(sorted(by_text.items()))

    def __str__(self) -> str:
        return ", ".join([*map(str, self.goals), *(f"require {text}" for text in self.conditions)])

    def as_json(self) -> dict[str, Any]:
        return {"goals": list(map(list, self.goals)), "require": [each.text for each in self.requirements]}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any] | None) -> "Objective":
        if not stored:
            return cls()
        goals = tuple(Goal(direction, metric) for direction, metric in stored["goals"])
        return cls(goals, tuple(Expression(text, "require") for text in stored["require"]))

    def options(self, in_place_of: "Objective") -> list[str]:
        """Return the words of a command that ask for it, where the other would hold without them."""
        words = [word for goal in self.goals for word in (f"--{goal.direction}", goal.metric)]
        for requirement in self.requirements:
            words += ["--require", requirement.text]
        if in_place_of.requirements and not self.requirements:
            words += ["--require", ""]
        return words


PLAIN = Objective()


@dataclass(frozen=True)
class Outcome:
    """How a config has done by an objective. A number is None where a metric that it needs is missing.

    `losses` has one for each goal, and less is better. `excesses` has one for each of the objective's `conditions`: by
    how much it is missed, and at most 0 if it is met. `unmet` says why the config cannot win, if so.
    """

    metrics: Metrics = field(default_factory=dict)
    losses: tuple[float | None, ...] = ()
    excesses: tuple[float | None, ...] = ()
    unmet: str = ""

    @property
    def standing(self) -> tuple[float, ...] | None:
        """The losses of a config that may win."""
        if self.unmet:
            return None
        return tuple(loss for loss in self.losses if loss is not None)

    @property
    def first_loss(self) -> float | None:
        """What a strategy that knows of one number is told."""
        return None if self.unmet else self.losses[0]


def measured_in(result: Result, time_ms: float | None = None) -> Metrics:
    """Return what was measured of a config. A `time_ms` takes the place of its own."""
    metrics = dict(result.extra.get("metrics", {}))
    if time_ms := time_ms or result.time_ms:
        metrics[TIME] = time_ms
    return metrics


@dataclass(frozen=True)
class Judge:
    """Works out outcomes for one problem, whose values are in `scope`. `formulas` define further metrics."""

    objective: Objective = PLAIN
    formulas: Mapping[str, Expression] = field(default_factory=dict)
    scope: Scope = field(default_factory=Scope)
    rates: Callable[[Config, float | None], Metrics] = lambda config, time_ms: {}

    @cached_property
    def _formula_order(self) -> list[str]:
        return formula_order(self.formulas)

    def metrics(self, config: Config, measured: Mapping[str, float]) -> Metrics:
        """Return the measured ones, and those that follow from them. One that has no finite value is left out."""
        metrics = {name: value for name, value in measured.items() if name not in self.formulas}
        with suppress(InputError):
            metrics |= self.rates(config, measured.get(TIME))
        for name in self._formula_order:
            value = _number(self.formulas[name], self._names(config, metrics))
            if value is not None:
                metrics[name] = value
        return metrics

    def with_formulas(self, config: Config, result: Result) -> Metrics:
        """Return what a trial's row keeps: all but its time and rates, which have columns."""
        own = result.extra.get("metrics", {})
        if not self.formulas or not result.ok:
            return dict(own)
        metrics = self.metrics(config, measured_in(result))
        return {name: value for name, value in metrics.items() if name in own or name in self.formulas}

    def outcome(self, config: Config, measured: Mapping[str, float]) -> Outcome:
        metrics = self.metrics(config, measured)
        goals = self.objective.goals
        losses = tuple(goal.loss(metrics[goal.metric]) if goal.metric in metrics else None for goal in goals)
        excesses = self._excesses(config, metrics)
        lacking = [goal.metric for goal in goals if goal.metric not in metrics]
        unmet = f"it has no {lacking[0]}" if lacking else self._unmet(excesses, metrics)
        return Outcome(metrics, losses, excesses, unmet)

    def unmet_requirement(self, config: Config, measured: Mapping[str, float]) -> str:
        """Say which requirement the config is not known to meet, if any."""
        metrics = self.metrics(config, measured)
        return self._unmet(self._excesses(config, metrics), metrics)

    def missed_requirement(self, config: Config, measured: Mapping[str, float]) -> str:
        """Say which requirement the config is known to miss, if any."""
        metrics = self.metrics(config, measured)
        return self._unmet([excess or 0 for excess in self._excesses(config, metrics)], metrics)

    def _names(self, config: Config, metrics: Metrics) -> Scope:
        return self.scope.bind(metrics | config)

    def _excesses(self, config: Config, metrics: Metrics) -> tuple[float | None, ...]:
        conditions = self.objective.conditions.values()
        return tuple(_excess(condition, self._names(config, metrics)) for condition in conditions)

    def _unmet(self, excesses: Sequence[float | None], metrics: Metrics) -> str:
        for condition, excess in zip(self.objective.conditions.values(), excesses, strict=True):
            if excess is None:
                return f'it lacks a value for "{condition.text}"'
            if excess > 0:
                values = [f", with {name}={metrics[name]:.4g}" for name in sorted(condition.names & metrics.keys())]
                return f'it does not meet "{condition.text}"{"".join(values)}'
        return ""


PLAIN_JUDGE = Judge()


def formula_order(formulas: Mapping[str, Expression]) -> list[str]:
    """Return their names, each after those that it reads. Raises InputError if some read each other."""
    graph = {name: formula.names & formulas.keys() for name, formula in formulas.items()}
    try:
        return list(graphlib.TopologicalSorter(graph).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1]
        raise formulas[cycle[0]].error(f"these depend on each other: {' -> '.join(cycle)}") from None


def dominates(losses: Iterable[float], others: Iterable[float]) -> bool:
    """Whether the first are nowhere worse."""
    return all(loss <= other for loss, other in zip(losses, others, strict=True))


def _number(expression: Expression, names: Scope) -> float | None:
    try:
        value = expression.evaluate(names)
        return float(value) if isinstance(value, int | float) and math.isfinite(value) else None
    except (InputError, OverflowError):
        return None


def _excess(condition: Expression, names: Scope) -> float | None:
    """A comparison of numbers tells how near a config has come. Any other condition is only met or missed."""
    truth = _number(condition, names)
    if truth is None:
        return None
    distance = 1.0
    match condition.tree:
        case ast.Compare(left, [ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE()], [right]):
            with suppress(*FAULTS):
                distance = abs(float(evaluate_node(left, names) - evaluate_node(right, names)))
    return -distance if truth else max(distance, math.ulp(0))
