"""Knows the decorators whose objects are no functions, so that a child process can apply them again."""

from typing import Any, NamedTuple

_JIT_OPTIONS = ("version", "do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")


class Wrapper(NamedTuple):
    """The object is `module.decorator(**options)(function)` or, with no options, `module.decorator(function)`."""

    module: str
    decorator: str
    options: dict[str, Any] | None
    function: Any


def wrapped_by(value: Any) -> Wrapper | None:
    """Return None if it is of no known decorator. Classes are told by their names, so that no library is imported."""
    kind = type(value)
    match kind.__module__.partition(".")[0], kind.__name__:
        case "triton", "JITFunction" | "InterpretedFunction":
            given = getattr(value, "kwargs", None) or vars(value)  # The interpreter keeps them apart.
            options = {name: given[name] for name in _JIT_OPTIONS if given.get(name)}
            return Wrapper("triton", "jit", options, value.fn)
        case "triton", "ConstexprFunction":
            return Wrapper("triton", "constexpr_function", None, value.fn)
        case "triton", "Heuristics":
            return Wrapper("triton", "heuristics", {"values": value.values}, value.fn)
        case "numba", "CPUDispatcher":
            options = {**value.targetoptions, "locals": dict(value.locals)}
            if not value._can_compile:  # It was given signatures, and converts its arguments to those.
                signatures = [f"{each.return_type!r}{each.args!r}" for each in value.nopython_signatures]
                options["signature_or_function"] = signatures
            return Wrapper("numba", "jit", options, value.py_func)
        case "numba" | "numba_cuda", "CUDADispatcher":
            options = {name: value.targetoptions.get(name) for name in ("device", "fastmath", "max_registers")}
            return Wrapper("numba.cuda", "jit", {name: each for name, each in options.items() if each}, value.py_func)
        case "functools", "_lru_cache_wrapper":
            return Wrapper("functools", "lru_cache", value.cache_parameters(), value.__wrapped__)
    return None
