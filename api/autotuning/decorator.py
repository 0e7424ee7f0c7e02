"""`tunefleet.autotune`."""

import functools
import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from tunefleet.autotuning.call import Call, names_of
from tunefleet.autotuning.choosing import choose
from tunefleet.autotuning.definitions import keep_source
from tunefleet.autotuning.known_calls import KnownCalls
from tunefleet.autotuning.parcel import Parcel, text_of
from tunefleet.autotuning.request import Options, Request, Roles, Wishes
from tunefleet.core.errors import InputError, TuneError, suggest
from tunefleet.core.files import Location
from tunefleet.core.values import Value
from tunefleet.workloads.assignments import BOOLEANS


def autotune(
    parameters: Mapping[str, Iterable[Any]],
    key: str | Sequence[str] = (),
    *,
    outputs: str | Sequence[str] = (),
    in_place: str | Sequence[str] = (),
    scratch: str | Sequence[str] = (),
    constraints: str | Sequence[str] = (),
    reference: Callable[..., Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    store: Location | None = None,
    budget: int | Literal["auto", "all"] = "auto",
    timeout_s: float | None = None,
    name: str | None = None,
) -> "Callable[[Callable[..., Any]], Autotuned]":
    """Return a decorator. Each call of its function then gets the fastest right values of the `parameters`.

    They are tuned, on copies and in another process, once for each value of the arguments in `key` and each layout of
    the arrays. `outputs` names the arrays that the function only writes, `in_place` those that it reads and writes, and
    `scratch` those whose contents do not matter afterwards. `reference` gets copies of the arguments that it names,
    and returns the right output, or a dict of them. Without one, the first config's outputs are the answer.
    """
    lists = {each: _values(each, values) for each, values in parameters.items()}
    roles = Roles([*listed(outputs), *listed(in_place)], poisoned=listed(outputs), filled=listed(outputs))

    def decorate(function: Callable[..., Any]) -> Autotuned:
        wishes = Wishes(
            name=name or getattr(function, "__name__", "function"),
            store=store,
            reference=reference,
            scratch=listed(scratch),
            rtol=rtol,
            atol=atol,
            budget=budget,
            timeout_s=timeout_s,
            constraints=listed(constraints),
        )
        return Autotuned(function, lists, listed(key), roles, wishes)

    return decorate


def listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _values(name: str, given: Iterable[Any]) -> list[Any]:
    values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else []
    if not values:
        raise InputError(f"parameters: {name} needs a list with at least one value, unlike {given!r}")
    return values


class Autotuned:
    """A function that is called without its parameters. `best_config` has those of the latest call."""

    best_config: dict[str, Any] | None = None

    def __init__(
        self, function: Callable[..., Any], lists: dict[str, list[Any]], key: list[str], roles: Roles, wishes: Wishes
    ) -> None:
        if hasattr(function, "arg_names"):
            raise InputError(f"{wishes.name} is a Triton kernel. Use `from tunefleet.triton import autotune` on it.")
        functools.update_wrapper(self, function, updated=())
        keep_source(getattr(function, "py_func", function))
        self._function = function
        self._lists = lists
        self._key = key
        self._roles = roles
        self._wishes = wishes
        self._signature = inspect.signature(function)
        self._require_names()
        parameters = self._signature.parameters.values()
        self._positional = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        self._chosen_for = KnownCalls(self._positional, key, self._choose).chosen_for

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        config = self.best_config = self._chosen_for(args, kwargs)
        return self._function(*args, **kwargs, **config)

    def __reduce__(self) -> str:
        """It is pickled by its name, as a function is."""
        return self._function.__qualname__

    def _require_names(self) -> None:
        subject = self._wishes.name
        if not self._lists:
            raise InputError(f"{subject}: parameters is empty, so there is nothing to tune")
        if not self._roles.written:
            raise InputError(f"{subject}: name the arrays that it writes in `outputs` or `in_place`, to be checked")
        named = [*self._lists, *self._key, *self._roles.written, *self._wishes.scratch]
        known = self._signature.parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in known.values())
        for name in named:
            if name not in known and not takes_any:
                raise InputError(f"{subject} has no argument {name!r}. {suggest(name, known)}")
            if named.count(name) > 1:
                raise InputError(f"{subject}: {name} is named twice among its parameters, key and arrays")

    def _choose(self, args: tuple[Any, ...], kwargs: dict[str, Any], _grid: None) -> dict[str, Any]:
        call = self._call(args, kwargs)
        options = self._options()
        config = {name: next(iter(labels)) for name, labels in options.items()}
        if any(call.layouts[name].size for name in self._roles.written if name in call.layouts):
            config = choose(self._request(call, options))
        try:
            return {name: options[name][config[name]][name] for name in options}
        except KeyError:
            raise TuneError(f"{call.subject}: its parameters do not have the stored winner, {config}") from None

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        subject = self._wishes.name
        if tuned := self._lists.keys() & names_of(self._positional, args, kwargs):
            raise InputError(
                f"{subject}: {min(tuned)} is tuned, so a call cannot give it. Call {subject}.__wrapped__ for that."
            )
        bound = self._signature.bind(*args, **kwargs, **dict.fromkeys(self._lists))
        bound.apply_defaults()
        values = {**bound.arguments, **kwargs}
        call = Call(subject, self._positional, args, kwargs, {name: values.get(name) for name in self._key}, {})
        for name in [*self._roles.written, *self._wishes.scratch]:
            if name not in call.layouts and values.get(name) is not None:
                raise InputError(
                    f"{subject}: {name} is written, so it must be an array, not {type(values[name]).__name__}"
                )
        return call

    def _options(self) -> Options:
        return {
            name: {self._label(name, each): {name: each} for each in values} for name, values in self._lists.items()
        }

    def _label(self, name: str, value: Any) -> Value:
        """Return what a store knows a value by. A workload would read some strings as numbers or booleans."""
        is_word = type(value) is str and value.isidentifier() and value.lower() not in BOOLEANS
        if is_word or type(value) in (bool, int) or (type(value) is float and math.isfinite(value)):
            plain: Value = value
            return plain
        if type(value).__module__ == "numpy" and hasattr(value, "item"):
            return self._label(name, value.item())
        return text_of(value, f"{self._wishes.name}: a value of {name}")

    def _request(self, call: Call, options: Options) -> Request:
        parcel = Parcel(getattr(self._function, "__module__", None) or "")
        function = parcel.code_for(self._function, call.subject)
        space = [[name, list(labels)] for name, labels in options.items()]
        version = parcel.digest([function, space, self._key, vars(self._roles), self._wishes.checks()])
        return Request(
            wishes=self._wishes,
            call=call,
            parcel=parcel,
            function=function,
            version=version,
            options=lambda: options,
            roles=self._roles,
        )
