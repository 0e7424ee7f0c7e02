"""The stand-in runs what the real NVRTC builds, notices mistakes, and obeys its settings."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import gpus
import numpy as np
import pynvml
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from standin import host

from tunefleet.devices.gpu.driver import DriverError

pytestmark = gpus.needs_standin

KERNELS = Path(__file__).with_name("kernels.cu").read_text()
THREADS = 64
A, B = np.random.default_rng(0).integers(1 << 20, 1 << 32, (2, THREADS))


@contextmanager
def child_process(gpu_driver):
    """Yield a function that makes calls in one new process, since a process finds its driver when it starts."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:

        def call(function, *arguments, **settings):
            with gpu_driver("cuda"):
                return pool.submit(host.with_settings, settings, function, *arguments).result()

        yield call


@pytest.fixture(scope="module")
def child(gpu_driver):
    with child_process(gpu_driver) as call:
        yield call


def rows_of(child, name, inputs, count, dtype, threads=THREADS):
    arrays = [np.asarray(values).astype(dtype) for values in inputs]
    return child(host.launch, KERNELS, name, threads, [*arrays, np.zeros((count, threads), dtype)])[-1]


def signed(values):
    return values.astype(np.int32).astype(np.int64)


def byte(values, place):
    return values >> 8 * place & 255


def lane_mask(truths):
    return sum(1 << int(lane) for lane in np.flatnonzero(truths))


def test_integers_and_bits(child):
    bit_lengths = np.array([int(value).bit_length() for value in A >> (B & 31)])
    expected = [
        A // (B >> 20),
        np.fmod(signed(A), B >> 20),
        signed(A) * signed(B) >> 32,
        (A & 0xFFFFFF) * (B & 0xFFFFFF),
        abs(A - B) + 7,
        np.minimum(signed(A), signed(B)),
        signed(A) >> (B & 31),
        [int(value).bit_count() for value in A],
        32 - bit_lengths,
        [int(f"{value:032b}"[::-1], 2) for value in A],
        [np.flatnonzero(value >> np.arange(32) & 1)[1] for value in A],
        byte(A, 1) | byte(A, 3) << 8 | byte(B, 1) << 16 | byte(B, 3) << 24,
        B << 5 | A >> 27,
        1 + sum(byte(A, place) * byte(B, place) for place in range(4)),
        bit_lengths - 1,
        A & B ^ 255,
        signed(A << 22) >> 26,
        B & ~0xF00 | (A & 15) << 8,
        A + B >> 32,
        (A >= B) & (A % 2 == 0),
        np.where(signed(A) < signed(B), -1, 0),
        np.where(signed(A) >= 0, 1, 2),
        np.clip(signed(A) >> 22, 0, 255),
    ]
    assert_array_equal(rows_of(child, "integers", [A, B], len(expected), np.uint32), np.int64(expected) % 2**32)


def test_floats_of_every_width(child):
    a, b = np.random.default_rng(0).normal(0, 2, (2, THREADS)).astype(np.float32)
    wide = np.float64(a)
    close = [np.exp(wide), np.log(abs(wide)), np.sin(wide * 2**20), abs(wide) ** -0.5, np.exp(wide) / b]
    exact = [
        np.copysign(np.maximum(a, b), b),
        np.clip(a, 0, 1),
        np.where(a * b < wide * b, np.nextafter(a * b, np.float32(np.inf)), a * b),
        np.floor(a),
        np.maximum(np.rint(a * 8), 0),
        np.float16(a) * np.float16(b),
        np.float16(b) - np.float16(a),
        np.float16(a) < np.float16(b),
        np.float16(a / 65536),
        (a.view(np.uint32) & 0xFFFF0000).view(np.float32),
        a < 0,
    ]
    rows = rows_of(child, "floats", [a, b], len(close) + len(exact), np.float32)
    assert_allclose(rows[: len(close)], close, rtol=1e-6)
    assert_array_equal(rows[len(close) :], np.float32(exact))


def test_warps_and_barriers(child):
    threads = np.arange(THREADS)
    warps = A.reshape(-1, 32)[threads // 32]
    odd_lanes = np.array([lane_mask(warp & 1) for warp in warps])
    expected = [
        A[threads ^ 5],
        A[np.where(threads % 8, threads - 1, threads)],
        odd_lanes,
        np.where(threads < 32, 2, 1),
        [lane_mask(warp & 3 == value & 3) for warp, value in zip(warps, A, strict=True)],
        warps.max(axis=1),
        np.where(threads & 1, A[threads ^ 1], warps[:, 3]),
        np.where(A & 1, odd_lanes, 0),
        np.full(THREADS, sum(A & 1)),
        2 ** (threads % 32) - 1,
        warps.sum(axis=1) % 2**32,
    ]
    assert_array_equal(rows_of(child, "warps", [A], len(expected), np.uint32), expected)


def test_atomics_and_asynchronous_copies(child):
    arrays = [np.uint32(A), np.zeros(8, np.uint32), np.zeros(1, np.float32)]
    _, counts, total = child(host.launch, KERNELS, "atomics", THREADS, arrays)
    bitwise = [np.bitwise_or.reduce(A & 0x0F0F), np.bitwise_xor.reduce(A)]
    assert_array_equal(counts, np.int64([sum(A), min(signed(A)), *bitwise, THREADS % 10, -THREADS % 10, 5, 6]) % 2**32)
    assert total == sum(A & 255)


def test_calls_and_jump_tables(child):
    n = np.arange(8)
    expected = [[0, 1, 1, 2, 3, 5, 8, 13], np.array([5, -6, 7])[n % 3], 2 * n + 1, n + 100, 10 + n % 2 * 10, [1] * 8]
    assert_array_equal(rows_of(child, "calls", [], len(expected), np.int32, threads=8), expected)


def test_a_missing_barrier_gives_a_wrong_result(child):
    values = np.arange(THREADS, dtype=np.int32)
    (right,) = child(host.launch, KERNELS, "reverse_with_barrier", THREADS, [values], values.nbytes)
    (wrong,) = child(host.launch, KERNELS, "reverse_without_barrier", THREADS, [values], values.nbytes)
    assert_array_equal(right, values[::-1])
    assert not np.array_equal(wrong, right)


def test_refusals_are_by_name_and_faults_stay(gpu_driver, capfd):
    values = np.arange(THREADS, dtype=np.int32)
    with child_process(gpu_driver) as child:
        assert child(host.nvml_error_before_start) == pynvml.NVML_ERROR_UNINITIALIZED
        for kernel, cause in [("prints", "vprintf"), ("transposes", "movmatrix.sync.aligned.m8n8.trans.b16")]:
            with pytest.raises(DriverError, match="NOT_SUPPORTED"):
                child(host.launch, KERNELS, kernel, 1, [values])
            assert f"standin: cannot run {cause}\n" in capfd.readouterr().err
        with pytest.raises(DriverError, match="ILLEGAL_ADDRESS"):
            child(host.launch, KERNELS, "reverse_with_barrier", THREADS, [values], values.nbytes - 4)
        assert child(host.allocation_error, 4) == "ILLEGAL_ADDRESS"


def test_misuses_of_the_driver_are_errors(child):
    errors = child(host.misuses)
    assert errors.pop("unloaded kernel") == "INVALID_HANDLE"
    assert errors == dict.fromkeys(errors, "INVALID_VALUE")


def test_a_slow_host_is_timed_unless_the_stream_is_held(child):
    kernel_us = child(host.sample, False)
    assert child(host.sample, True, STANDIN_HOST_DELAY_US="50") == kernel_us
    assert child(host.sample, False, STANDIN_HOST_DELAY_US="50") == pytest.approx(kernel_us + 2 * 50)


def test_throttling_slows_the_clock_and_the_work(child):
    hot, still_hot, cool = child(host.samples_with_clocks, 3, STANDIN_THROTTLE="thermal:2")
    (capped,) = child(host.samples_with_clocks, 1, STANDIN_THROTTLE="power")
    assert hot == still_hot
    assert hot.us == capped.us == 2 * cool.us
    assert [each.clock.mhz for each in (hot, capped, cool)] == [500, 500, 1000]
    reasons = [each.clock.throttle_reasons for each in (hot, capped, cool)]
    assert reasons == [["software thermal slowdown"], ["power cap"], []]


def test_memory_can_be_made_small(child):
    assert child(host.allocation_error, 3 << 20, STANDIN_MEMORY_MB="2") == "OUT_OF_MEMORY"
    assert child(host.allocation_error, 1 << 20, STANDIN_MEMORY_MB="2") is None


def test_the_log_names_starts_and_launches(child, tmp_path):
    log = tmp_path / "log"
    pid = child(host.start_and_sample, STANDIN_LOG=str(log))
    assert log.read_text().splitlines()[-3:] == [f"init {pid} 0 -", f"launch {pid} 0 gate", f"launch {pid} 0 prove"]
