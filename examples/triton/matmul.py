"""A matrix product in Triton. Each program makes one tile of c."""

import triton
import triton.language as tl


@triton.jit
def matmul(a, b, c, n, TILE: tl.constexpr, STEP: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, n, STEP):
        inner = start + tl.arange(0, STEP)
        left = tl.load(a + rows * n + inner[None, :], mask=(rows < n) & (inner[None, :] < n), other=0)
        right = tl.load(b + inner[:, None] * n + columns, mask=(inner[:, None] < n) & (columns < n), other=0)
        total = tl.dot(left, right, total)
    tl.store(c + rows * n + columns, total, mask=(rows < n) & (columns < n))
