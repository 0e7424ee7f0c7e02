"""A seeded permutation of any length in bounded memory, the same on every machine and version."""

import hashlib
from collections.abc import Callable
from functools import lru_cache


class Shuffle:
    """A Feistel network over the next power of four, repeated until it lands inside the range."""

    _ROUNDS = 8

    def __init__(self, length: int, seed: int) -> None:
        self.length = length
        # A network with very narrow halves reaches too few permutations to be uniform.
        self._bits = max(3, ((length - 1).bit_length() + 1) // 2)
        self._rounds = [self._round(f"{seed}/{number}/".encode()) for number in range(self._ROUNDS)]

    def _round(self, key: bytes) -> Callable[[int], int]:
        size, mask = (self._bits + 7) // 8, (1 << self._bits) - 1
        return lru_cache(1 << 14)(
            lambda half: int.from_bytes(hashlib.shake_128(key + half.to_bytes(size)).digest(size)) & mask
        )

    def __getitem__(self, index: int) -> int:
        if not 0 <= index < self.length:
            raise IndexError(index)
        mask = (1 << self._bits) - 1
        while True:
            left, right = index >> self._bits, index & mask
            for mix in self._rounds:
                left, right = right, left ^ mix(right)
            index = left << self._bits | right
            if index < self.length:
                return index
