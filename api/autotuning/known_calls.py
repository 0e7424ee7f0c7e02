"""Remembers what was chosen for each key. This is all that a call with a known winner runs, so it is kept quick."""

from collections.abc import Callable, Collection, Hashable, Sequence
from itertools import combinations
from typing import Any, Generic, TypeVar

from tunefleet.autotuning.arrays import READERS, Reader, layout_of, library_of
from tunefleet.autotuning.call import names_of

Chosen = TypeVar("Chosen")
Choose = Callable[[tuple[Any, ...], dict[str, Any], Any], Chosen]
"""Gets the arguments of a call whose key is new, and its grid if it has one."""

_Pair = tuple[int, int, int, int]
"""The places of two arrays. They overlap if the second's address, less the first's, lies between the other two."""


class _ReaderByClass(dict[type, Reader | None]):
    def __missing__(self, kind: type) -> Reader | None:
        self[kind] = READERS.get(library_of(kind) or "")
        return self[kind]


_READERS = _ReaderByClass()


class KnownCalls(Generic[Chosen]):
    """`positional` names a function's parameters in order. The values of those in `keyed` belong to the key."""

    def __init__(self, positional: Sequence[str], keyed: Collection[str], choose: Choose[Chosen]) -> None:
        self._positional = positional
        self._keyed = keyed
        self._choose = choose
        self._is_keyed: dict[Hashable, list[bool]] = {}
        """For each way to pass the arguments."""
        self._by_key: dict[Hashable, tuple[list[_Pair], dict[Hashable, Chosen]]] = {}

    def chosen_for(self, args: tuple[Any, ...], kwargs: dict[str, Any], grid: Any = None) -> Chosen:
        try:
            key, addresses = self._key(args, kwargs)
            pairs, by_overlaps = self._by_key[key]
            return by_overlaps[_overlaps(pairs, addresses)]
        except (KeyError, TypeError, RuntimeError):  # If an argument is at fault, `choose` says how.
            pass
        return self._learn(args, kwargs, grid)

    def _key(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Hashable, list[int]]:
        form: Hashable = len(args)
        if kwargs:
            form = (form, *kwargs)
            args = (*args, *kwargs.values())
        key: list[Any] = [form]
        addresses = []
        for value, is_keyed in zip(args, self._is_keyed[form]):  # noqa: B905
            kind = type(value)
            key.append(kind)
            if is_keyed:
                key.append(value)
            elif read := _READERS[kind]:
                address, layout = read(value)
                addresses.append(address)
                key.append(layout)
        return tuple(key), addresses

    def _learn(self, args: tuple[Any, ...], kwargs: dict[str, Any], grid: Any) -> Chosen:
        chosen = self._choose(args, kwargs, grid)
        form = (len(args), *kwargs) if kwargs else len(args)
        self._is_keyed[form] = [name in self._keyed for name in names_of(self._positional, args, kwargs)]
        key, addresses = self._key(args, kwargs)
        arrays = [value for value in (*args, *kwargs.values()) if _READERS[type(value)]]
        pairs, by_overlaps = self._by_key.setdefault(key, (_pairs(arrays), {}))
        by_overlaps[_overlaps(pairs, addresses)] = chosen
        return chosen


def _pairs(arrays: list[Any]) -> list[_Pair]:
    layouts = [layout_of(array, "an array") for array in arrays]
    lows = [each.low - each.address for each in layouts]
    highs = [each.high - each.address for each in layouts]
    return [
        (first, second, lows[first] - highs[second], highs[first] - lows[second])
        for first, second in combinations(range(len(arrays)), 2)
    ]


def _overlaps(pairs: list[_Pair], addresses: list[int]) -> Hashable:
    """A config that is right on arrays that lie apart may be wrong on ones that share memory."""
    overlaps: tuple[int, ...] = ()
    for first, second, least, most in pairs:
        distance = addresses[second] - addresses[first]
        if least < distance < most:
            overlaps += (first, second, distance)
    return overlaps
