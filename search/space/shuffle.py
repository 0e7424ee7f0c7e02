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
        self._mask = (1 << self._bits) - 1
        self._rounds = [self._round(f"{seed}/{number}/".encode()) for number in range(self._ROUNDS)]

    def _round(self, key: bytes) -> Callable[[int], int]:
        size = (self._bits + 7) // 8
        mask = self._mask

        def mix(half: int) -> int:
            digest = hashlib.shake_128(key + half.to_bytes(size)).digest(size)
            return int.from_bytes(digest) & mask

        return lru_cache(1 << 14)(mix)

    def __getitem__(self, index: int) -> int:
        if not 0 <= index < self.length:
            raise IndexError(index)
        while True:
            left = index >> self._bits
            right = index & self._mask
            for mix in self._rounds:
                left, right = right, left ^ mix(right)
            index = left << self._bits | right
            if index < self.length:
                return index
