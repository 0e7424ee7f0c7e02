"""A softmax over rows, tuned through the drop-in for `triton.autotune`.

With a GPU:   python softmax.py
Without one:  TRITON_INTERPRET=1 python softmax.py

The first run tunes, and stores its winner in ./tune-results. Later runs look it up.
"""

import torch
import triton
import triton.language as tl

from tunefleet.triton import autotune

SIZES = [(256, 2), (1024, 4), (4096, 8)]


# A block that is shorter than a row is the fastest, and wrong. It is found out, so the list need not leave it out.
@autotune(
    configs=[triton.Config({"BLOCK": block}, num_warps=warps) for block, warps in SIZES],
    key=["columns"],
    reference=lambda x: torch.softmax(x, dim=1),
)
@triton.jit
def softmax_rows(x, y, columns, row_stride, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    column = tl.arange(0, BLOCK)
    is_inside = column < columns
    values = tl.load(x + row * row_stride + column, mask=is_inside, other=-float("inf"))
    powers = tl.exp(values - tl.max(values, axis=0))
    tl.store(y + row * columns + column, powers / tl.sum(powers, axis=0), mask=is_inside)


def softmax(x):
    rows, columns = x.shape
    y = x.new_empty(rows, columns)
    softmax_rows[(rows,)](x, y, columns, x.stride(0))
    return y


x = torch.randn(4096, 1000, device="cuda") if torch.cuda.is_available() else torch.randn(4, 1000)
torch.testing.assert_close(softmax(x), torch.softmax(x, dim=1))
print(f"The softmax is right, with {softmax_rows.best_config.kwargs}")
