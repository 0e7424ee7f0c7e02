"""Sets the drop-in beside `triton.autotune`, on a matrix product and a softmax. It needs a GPU, PyTorch and Triton.

Both get the same kernels and configs. Their winners are then timed in turns, by Triton's own timer.
"""

import argparse
import os
import statistics
import sys
import time

from common import cold
from targets import Targets

IS_REHEARSAL = "--rehearse" in sys.argv
if IS_REHEARSAL:
    os.environ["TRITON_INTERPRET"] = "1"

import torch  # noqa: E402
import triton  # noqa: E402
import triton.language as tl  # noqa: E402

import tunefleet.triton  # noqa: E402

TILES = [(128, 128, 64, 8), (128, 256, 64, 8), (64, 256, 32, 4), (128, 64, 32, 4), (64, 64, 32, 4), (32, 32, 32, 2)]


@triton.jit
def product(a, b, c, n, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    rows = tl.program_id(0) * M + tl.arange(0, M)[:, None]
    columns = tl.program_id(1) * N + tl.arange(0, N)[None, :]
    total = tl.zeros((M, N), tl.float32)
    for start in range(0, n, K):
        inner = start + tl.arange(0, K)
        left = tl.load(a + rows * n + inner[None, :], mask=(rows < n) & (inner[None, :] < n), other=0)
        right = tl.load(b + inner[:, None] * n + columns, mask=(inner[:, None] < n) & (columns < n), other=0)
        total = tl.dot(left, right, total)
    tl.store(c + rows * n + columns, total.to(tl.float16), mask=(rows < n) & (columns < n))


@triton.jit
def softmax(x, y, n, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at = tl.program_id(0) * n + column
    values = tl.load(x + at, mask=column < n, other=-float("inf"))
    powers = tl.exp(values - tl.max(values, axis=0))
    tl.store(y + at, powers / tl.sum(powers, axis=0), mask=column < n)


def product_case(n, device):
    """Return the kernel, its configs, its grid, its tensors with the output last, and the answer."""
    a, b = torch.randn(2, n, n, device=device, dtype=torch.float16).unbind()
    configs = [triton.Config({"M": m, "N": n, "K": k}, num_warps=warps) for m, n, k, warps in TILES]

    def grid(meta):
        return triton.cdiv(n, meta["M"]), triton.cdiv(n, meta["N"])

    return product, configs, grid, [a, b, torch.empty_like(a)], (a.float() @ b.float()).half()


def softmax_case(n, device):
    x = torch.randn(n, n, device=device)
    configs = [triton.Config({"BLOCK": triton.next_power_of_2(n)}, num_warps=warps) for warps in (1, 2, 4, 8, 16)]
    return softmax, configs, (n,), [x, torch.empty_like(x)], torch.softmax(x, dim=1)


def time_ms(call):
    if not IS_REHEARSAL:
        return triton.testing.do_bench(call, return_mode="median")
    began = time.perf_counter()
    call()
    return 1e3 * (time.perf_counter() - began)


def compare(name, case, targets):
    kernel, configs, grid, tensors, answer = case
    options = {}
    if IS_REHEARSAL:  # The interpreter has no timer of its own.
        configs = configs[-2:]
        options = {"do_bench": lambda call, quantiles: [time_ms(call)]}

    def first_call(label, autotune):
        """Each compiles for itself, as in a program that runs for the first time."""
        tuned = autotune(configs, ["n"], **options)(kernel)
        os.environ["TRITON_CACHE_DIR"] = os.path.join(os.environ["TUNE_CACHE_DIR"], "triton", label)
        getattr(kernel, "device_caches", {}).clear()
        tensors[-1].fill_(float("nan"))
        began = time.perf_counter()
        tuned[grid](*tensors, len(answer))
        torch.testing.assert_close(tensors[-1], answer, rtol=1e-2, atol=1e-2 * answer.abs().median().item())
        targets.show(f"{name}, first call, {label}", time.perf_counter() - began, "s")
        print(f"{name}, winner of {label}: {tuned.best_config}")
        return lambda: tuned[grid](*tensors, len(answer))

    theirs = first_call("triton.autotune", triton.autotune)
    ours = first_call("tunefleet", tunefleet.triton.autotune)
    first_call("tunefleet with a stored winner", tunefleet.triton.autotune)
    rounds = [(time_ms(theirs), time_ms(ours)) for _ in range(1 if IS_REHEARSAL else 7)]
    targets.show(f"{name}, time of tunefleet's winner", statistics.median(own for _, own in rounds), "ms")
    targets.judge(f"{name}, speed against triton.autotune's", statistics.median(a / b for a, b in rounds), 0.97)


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--rehearse", action="store_true", help="run in Triton's interpreter, and print no figures")
    parser.parse_args()
    if not IS_REHEARSAL and (not torch.cuda.is_available() or os.environ.get("TRITON_INTERPRET") == "1"):
        sys.exit("The interpreter's times say nothing of speed. Use a real GPU, or --rehearse.")
    device, product_size, softmax_size = ("cpu", 40, 5) if IS_REHEARSAL else ("cuda", 2048, 4096)
    targets = Targets(IS_REHEARSAL)
    with cold() as store:
        os.environ.update(TUNE_STORE=str(store), TUNE_MODE="tune")
        compare("matrix product", product_case(product_size, device), targets)
        compare("softmax", softmax_case(softmax_size, device), targets)
    targets.exit_if_missed()


if __name__ == "__main__":
    main()
