"""A seeded permutation of any length in constant memory, the same on every machine and version."""

import hashlib


class Shuffle:
    """A Feistel network over the next power of four, repeated until it lands inside the range."""

    _ROUNDS = 8

    def __init__(self, length: int, seed: int) -> None:
        self.length = length
        # A network with very narrow halves reaches too few permutations to be uniform.
        self._bits = max(3, ((length - 1).bit_length() + 1) // 2)
        self._bytes = (self._bits + 7) // 8
        self._rounds = [hashlib.shake_128(f"{seed}/{number}/".encode()) for number in range(self._ROUNDS)]

    def __getitem__(self, index: int) -> int:
        if not 0 <= index < self.length:
            raise IndexError(index)
        mask = (1 << self._bits) - 1
        while True:
            left, right = index >> self._bits, index & mask
            for keyed in self._rounds:
                mixed = keyed.copy()
                mixed.update(right.to_bytes(self._bytes))
                left, right = right, left ^ int.from_bytes(mixed.digest(self._bytes)) & mask
            index = left << self._bits | right
            if index < self.length:
                return index
