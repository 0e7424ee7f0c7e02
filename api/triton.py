"""`from tunefleet.triton import autotune` takes the place of `triton.autotune`. Only this module imports Triton."""

import functools
import inspect
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import triton.runtime.autotuner as tritons

from tunefleet.autotuning.arrays import library_of
from tunefleet.autotuning.call import Call
from tunefleet.autotuning.choosing import choose
from tunefleet.autotuning.decorator import listed
from tunefleet.autotuning.known_calls import KnownCalls
from tunefleet.autotuning.parcel import IN_CHILD, Parcel, text_of, version_of_code
from tunefleet.autotuning.request import Options, Request, Roles, Wishes
from tunefleet.core.errors import InputError, TuneError, suggest
from tunefleet.core.files import Location
from tunefleet.core.values import Value

__all__ = ["Autotuner", "autotune"]

_PARAMETER = "CONFIG"


def autotune(
    configs: Sequence[Any],
    key: Sequence[str],
    prune_configs_by: dict[str, Any] | None = None,
    reset_to_zero: Sequence[str] | None = None,
    restore_value: Sequence[str] | None = None,
    pre_hook: Callable[..., Any] | None = None,
    post_hook: Callable[..., Any] | None = None,
    warmup: int | None = None,
    rep: int | None = None,
    use_cuda_graph: bool = False,
    do_bench: Callable[..., Any] | None = None,
    cache_results: bool = False,
    *,
    store: Location | None = None,
    reference: Callable[..., Any] | None = None,
    scratch: str | Sequence[str] = (),
    rtol: float | None = None,
    atol: float | None = None,
    budget: int | Literal["auto", "all"] = "all",
    timeout_s: float | None = None,
    name: str | None = None,
) -> "Callable[[Any], Autotuner]":
    """Return a decorator for a `@triton.jit` kernel. The arguments from `store` on are those of `tunefleet.autotune`.

    Those from `warmup` to `cache_results` are about Triton's own timing and cache, and have no effect.
    """

    def decorate(kernel: Any) -> Autotuner:
        if not hasattr(kernel, "arg_names"):
            raise InputError(f"{kernel!r} is no Triton kernel. Put @triton.jit beneath, or use tunefleet.autotune.")
        wishes = Wishes(
            name=name or _beneath_heuristics(kernel)[0].fn.__name__,
            store=store,
            reference=reference,
            scratch=listed(scratch),
            rtol=rtol,
            atol=atol,
            budget=budget,
            timeout_s=timeout_s,
        )
        hooks = {"pre_hook": pre_hook, "post_hook": post_hook, "prune_configs_by": prune_configs_by}
        return Autotuner(wishes, kernel, kernel.arg_names, configs, key, reset_to_zero, restore_value, **hooks)

    return decorate


def _beneath_heuristics(kernel: Any) -> tuple[Any, dict[str, Callable[..., Any]]]:
    """Return the kernel itself, and the heuristics above it in the order in which they run."""
    heuristics: dict[str, Callable[..., Any]] = {}
    while isinstance(kernel, tritons.Heuristics):
        heuristics |= kernel.values
        kernel = kernel.fn
    return kernel, heuristics


def _cloned(given: dict[str, Any]) -> dict[str, Any]:
    tensors = [name for name, value in given.items() if library_of(type(value)) == "torch"]
    return given | {name: given[name].detach().clone() for name in tensors}


class _Chosen(NamedTuple):
    config: Any
    keywords: dict[str, Any]


class Autotuner(tritons.Autotuner):  # type: ignore[misc]
    """`torch.compile` knows an autotuned kernel by this base class."""

    def __init__(self, wishes: Wishes, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._wishes = wishes
        self._kernel, self._heuristics = _beneath_heuristics(self.fn)
        self._parameters = inspect.signature(self.base_fn).parameters
        for name in [*self.keys, *wishes.scratch]:
            if name not in self.arg_names:
                raise InputError(f"{wishes.name} has no argument {name!r}. {suggest(name, self.arg_names)}")
        # Each value of a constexpr is another kernel, whose winner may be another, or not even fit the device.
        self._constants = [name for name, each in self._parameters.items() if "constexpr" in str(each.annotation)]
        self._chosen_for = KnownCalls(self.arg_names, {*self.keys, *self._constants}, self._choose).chosen_for

    def run(self, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        config, keywords = self._chosen_for(args, kwargs, grid)
        self.best_config = config
        if config.pre_hook is not None:
            config.pre_hook(self._by_name(args, kwargs) | {"grid": grid, "warmup": warmup} | keywords)
        return self.fn.run(*args, grid=grid, warmup=warmup, **kwargs, **keywords)

    def _by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(self.arg_names, args, strict=False)) | kwargs

    def _choose(self, args: tuple[Any, ...], kwargs: dict[str, Any], grid: Any) -> _Chosen:
        given = self._by_name(args, kwargs)
        if tuned := given.keys() & {name for config in self.configs for name in config.kwargs}:
            raise InputError(f"{self._wishes.name}: the configs have {min(tuned)}, so a call cannot give it")
        config = self.configs[0]
        if len(self.configs) > 1:
            config = self._winner(args, kwargs, grid)
            self._reset_as_triton_does(given, config)
        return _Chosen(config, config.all_kwargs())

    def _reset_as_triton_does(self, given: dict[str, Any], config: Any) -> None:
        """After it has tuned one of its keys, it zeroes `reset_to_zero`. A program may have come to rely on that."""
        types = [
            str(value.dtype) for name, value in given.items() if name in self.arg_names and hasattr(value, "dtype")
        ]
        key = (*[given[name] for name in self.keys if name in given], *types)
        if key not in self.cache:
            self.pre_hook(given | config.all_kwargs(), reset_only=True)
        self.cache[key] = config

    def _winner(self, args: tuple[Any, ...], kwargs: dict[str, Any], grid: Any) -> Any:
        given = self._by_name(args, kwargs)
        further = {name: given[name] for name in self._constants if name in given}
        if type(self._kernel).__name__ == "InterpretedFunction":
            further["interpreted"] = True
        named = {name: given.get(name) for name in self.keys}
        call = Call(self._wishes.name, self.arg_names, args, kwargs, named, further, self._after_pre_hook)
        by_label = self._by_label()
        options = functools.partial(self._options, by_label, args, kwargs, grid)
        label = choose(self._request(call, by_label, options)).get(_PARAMETER, "")
        if label not in by_label:
            raise TuneError(f"{call.subject}: its configs do not have the stored winner, {label}")
        return by_label[label]

    def _after_pre_hook(self, given: dict[str, Any]) -> dict[str, Any]:
        """The user's hooks reset and restore what trials spoil. One turn on clones gives the values for all trials."""
        if not self.user_defined_pre_hook:
            return given
        clones: dict[str, Any] = _cloned(given) | self.configs[0].all_kwargs()
        self.pre_hook(clones)
        if not self.user_defined_post_hook:
            return clones
        starts = _cloned(clones)
        self.post_hook(clones, exception=None)
        return starts

    def _by_label(self) -> dict[Value, Any]:
        """Return the configs by what a store knows them as."""
        by_label: dict[Value, Any] = {}
        for number, config in enumerate(self.configs):
            where = f"{self._wishes.name}: a value in its configs"
            label = " ".join(f"{name}={text_of(value, where)}" for name, value in config.all_kwargs().items())
            if label in by_label:  # They differ in their hooks, if at all.
                label += f" #{number}"
            by_label[label] = config
        return by_label

    def _request(self, call: Call, by_label: dict[Value, Any], options: Callable[[], Options]) -> Request:
        parcel = Parcel(self.base_fn.__module__)
        kernel = parcel.code_for(self._kernel, call.subject)
        hooks = parcel.code_for([config.pre_hook for config in self.configs], f"{call.subject}: a config's pre_hook")
        in_caller = [self._heuristics, self.early_config_prune, self.perf_model, self.configs_top_k]
        if self.user_defined_pre_hook:
            in_caller.append(self.pre_hook)
        choices = [list(by_label), list(self.keys), self.reset_to_zero, list(map(version_of_code, in_caller))]
        return Request(
            wishes=self._wishes,
            call=call,
            parcel=parcel,
            version=parcel.digest([kernel, hooks, choices, self._wishes.checks()]),
            function=f"{parcel.module(IN_CHILD)}.triton_launch({kernel})",
            options=options,
            roles=Roles(zeroed=self.reset_to_zero),
            finds_roles=True,
        )

    def _options(self, by_label: dict[Value, Any], args: tuple[Any, ...], kwargs: dict[str, Any], grid: Any) -> Options:
        """The grid, the heuristics and the pruning are worked out here, so they may use anything of the program's."""
        self.nargs: dict[str, Any] | None = self._by_name(args, {})
        kept = self.prune_configs(kwargs | {"grid": grid, "warmup": False})
        self.nargs = None
        options = {}
        failure = None
        for config in kept:
            label = next((label for label, each in by_label.items() if each is config or each == config), None)
            if label is None:
                raise InputError(
                    f"{self._wishes.name}: early_config_prune must choose among the configs, unlike {config}"
                )
            try:
                options[label] = self._keywords(config, self._by_name(args, kwargs), grid)
            except Exception as error:
                failure = error
                warnings.warn(f"{self._wishes.name}: {label} is left out: {error!r}", stacklevel=1)
        if not options:
            raise failure or InputError(f"{self._wishes.name}: prune_configs_by leaves no config")
        return {_PARAMETER: options}

    def _keywords(self, config: Any, given: dict[str, Any], grid: Any) -> dict[str, Any]:
        keywords: dict[str, Any] = dict(config.all_kwargs())
        for name, heuristic in self._heuristics.items():
            keywords[name] = heuristic(given | keywords)
        if callable(grid):
            defaults = {name: each.default for name, each in self._parameters.items() if each.default is not each.empty}
            grid = grid(defaults | given | keywords)
        return keywords | {"_grid": tuple(map(int, grid)), "_pre_hook": config.pre_hook}
