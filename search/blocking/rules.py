"""The block sizes that one dimension offers at each level."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

from tunefleet.core import limits
from tunefleet.core.errors import InputError
from tunefleet.search.expressions.operators import ceil_div, round_up

_GOOD_FILL = Fraction(3, 4)


@dataclass(frozen=True)
class TileRules:
    """`extra_iter` lists iteration blocks to offer beside the generated ones."""

    min_iter: int = 6
    min_pow2_iter: int = 8
    max_iter: int = 64
    max_thread_group: int = 16
    iter_unit: int = 1
    unroll_unit: int = 1
    extra_iter: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            numbers = value if isinstance(value, tuple) else (value,)
            if any(number < 1 for number in numbers):
                raise InputError(f"{name} must be at least 1, not {value}")
        if self.unroll_unit >= 2**63:
            raise InputError(f"unroll_unit must be below 2 ** 63, not {self.unroll_unit}")
        if self.min_pow2_iter.bit_count() != 1:
            raise InputError(f"min_pow2_iter must be a power of two, not {self.min_pow2_iter}")


@lru_cache(1024)
def _divisors(size: int) -> tuple[int, ...]:
    if size > limits.BLOCKED_DIMENSION:
        raise InputError(f"a blocked dimension may be at most {limits.BLOCKED_DIMENSION:,} long, not {size:,}")
    small = [number for number in range(1, math.isqrt(size) + 1) if size % number == 0]
    large = [size // number for number in small]
    return tuple(sorted({*small, *large}))


def _powers_of_two(low: int, high: int) -> list[int]:
    return [1 << exponent for exponent in range(high.bit_length()) if 1 << exponent >= low]


def _fill(size: int, block: int) -> Fraction:
    """Return the share that is not padding, once the size is rounded up to whole blocks."""
    return Fraction(size, round_up(size, block))


def iter_blocks(size: int, flags: Collection[str], rules: TileRules) -> list[int]:
    """Return the divisors, then the powers of two that need little padding, then the extra blocks."""
    if "iter" not in flags:
        return [1]

    def admissible(block: int) -> bool:
        return rules.iter_unit == 1 or (block.bit_count() == 1 and block % rules.iter_unit == 0)

    smallest = min(size, rules.min_iter)
    exact = [block for block in _divisors(size) if smallest <= block <= rules.max_iter and admissible(block)]
    powers = [block for block in _powers_of_two(rules.min_pow2_iter, rules.max_iter) if admissible(block)]
    best_fill = max((_fill(size, block) for block in powers), default=Fraction(0))
    best_in_whole_percent = Fraction(math.floor(best_fill * 100), 100)
    least_fill = min(best_in_whole_percent, _GOOD_FILL)
    padded = [block for block in powers if _fill(size, block) >= least_fill]
    return list(dict.fromkeys([*exact, *padded, *rules.extra_iter]))


def thread_group_blocks(size: int, flags: Collection[str], rules: TileRules) -> list[int]:
    if "thread_group" not in flags:
        return [1]
    return [block for block in _powers_of_two(1, rules.max_thread_group) if _fill(size, block) >= _GOOD_FILL]


def loop_blocks(size: int, iter_block: int, flags: Collection[str], rules: TileRules) -> list[int]:
    if "loop" not in flags:
        return [1]
    if "span" in flags:
        return [size]
    if "unroll" in flags:
        return [math.lcm(rules.unroll_unit, iter_block) // iter_block]
    divisors = _divisors(size)
    log4 = (size.bit_length() - 1) // 2
    if len(divisors) >= log4:
        return list(divisors)
    # The divisors are too few, so each band from a power of four to the next gives a block: a divisor if it has one.
    blocks = []
    for exponent in range(log4 + 1):
        low = 4**exponent
        in_band = [divisor for divisor in divisors if low <= divisor < 4 * low]
        blocks.append(min(in_band, default=low))
    return blocks


def level_tiles(size: int, flags: Collection[str], rules: TileRules) -> list[tuple[int, int, int]]:
    """Return a dimension's choices as (loop, thread group, iteration). The iteration block varies slowest."""
    tiles = []
    for block in iter_blocks(size, flags, rules):
        for group in thread_group_blocks(ceil_div(size, block), flags, rules):
            for loop in loop_blocks(ceil_div(size, block * group), block, flags, rules):
                tiles.append((loop, group, block))
    return tiles
