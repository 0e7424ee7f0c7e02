"""What tunefleet and the stand-in believe about NVIDIA's driver, as questions that any driver can answer.

A question returns answers that should be the same on every card. One that is true or false is worded so that tunefleet
needs it to be true, and None means that it cannot be asked here. What differs by card goes into `notes`.
"""

import os
import statistics
import time
from functools import partial
from uuid import UUID

import numpy as np
from bench import FORK, Gpu, in_own_process, outcome
from cuda.bindings import driver as api

from tunefleet.backends.gpu.cuda import CudaDriver
from tunefleet.backends.gpu.nvrtc import Nvrtc
from tunefleet.devices.worker.probe import probe

WRITE = "x[0] = 1;"
GREEDY = """
template <int LIVE> __global__ void greedy(float *x) {
    volatile float *memory = x;
    float held[LIVE];
#pragma unroll
    for (int i = 0; i < LIVE; i++) held[i] = memory[i];
#pragma unroll
    for (int i = 0; i < LIVE; i++) memory[i] = held[LIVE - 1 - i];
}"""
SHARING = """
extern __shared__ char given[];
template <int OWN> __global__ void sharing(float *x) {
    __shared__ char own[OWN];
    const int last = x[0];
    ((volatile char *)own)[last % OWN] = 1;
    ((volatile char *)given)[last] = 2;
    x[0] = ((volatile char *)own)[last % OWN] + ((volatile char *)given)[last];
}"""
SUM = """
#include <cuda_fp16.h>
__constant__ float scale[1];
extern __shared__ float parts[];
template <class T> __global__ void sum(float *x) {
    float value = (float)(T)(float)threadIdx.x * scale[0];
    for (int step = 16; step; step /= 2) value += __shfl_down_sync(~0u, value, step);
    if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = value;
    __syncthreads();
    if (threadIdx.x < blockDim.x / 32) atomicAdd(x, parts[threadIdx.x]);
}"""
FAULTS = {
    "null write": "*(volatile float *)(size_t)threadIdx.x = 1;",
    "misaligned write": "*(float4 *)(x + 1 + threadIdx.x) = *(float4 *)(x + 8);",
    "trap": "__trap();",
}


def results(notes):
    """A sum that needs a template, halves, constant and dynamic shared memory, shuffles, a barrier and atomics."""
    gpu = Gpu()
    binary = gpu.build(SUM, ["sum<__half>", "&scale"])
    module = gpu.driver.load(binary.image)
    address, size = gpu.driver.variable(module, binary.symbols["&scale"])
    gpu.driver.upload(address, np.float32([2]))
    gpu.queue(gpu.kernel_in(module, binary, "sum<__half>"), grid=[8], block=[128], shared_bytes=16)
    notes["device"] = gpu.device.device_class
    notes["L2 bytes"] = gpu.driver.cache_bytes()
    return {
        "a download waits for the stream, and the sum is right": gpu.first_float() == 8 * 2 * sum(range(128)),
        "bytes of a constant float": size,
    }


def registers(notes):
    gpu = Gpu()
    kernels = gpu.kernels(GREEDY, [f"greedy<{live}>" for live in (8, 56, 64, 72, 80, 100, 124, 160, 200)])
    most = gpu.device.facts.max_work_group_size
    reported = [kernel.resources.registers for kernel in kernels]
    counted = [kernel.attribute("NUM_REGS") for kernel in kernels]
    predicted = [min(most, kernel.resources.most_threads) for kernel in kernels]
    allowed = [kernel.attribute("MAX_THREADS_PER_BLOCK") for kernel in kernels]
    notes.update(reported=reported, counted=counted, predicted=predicted, allowed=allowed)
    at_the_limit = set()
    past_the_limit = set()
    for kernel, threads in zip(kernels, predicted, strict=True):
        at_the_limit.add(outcome(partial(gpu.run, kernel, block=[threads])))
        if threads < most:
            past_the_limit.add(outcome(partial(gpu.run, kernel, block=[threads + 1])))
    return {
        "the assembler reports what the driver counts": reported == counted,
        "the largest block is as predicted": predicted == allowed,
        "the largest block": sorted(at_the_limit),
        "one thread more": sorted(past_the_limit),
    }


def shared_memory(notes):
    """From sm_80 on, the driver keeps 1,024 bytes of each block. tunefleet takes it that no figure includes them."""
    gpu = Gpu()
    kernels = gpu.kernels(SHARING, ["sharing<4096>", "sharing<20>"])
    reported = [kernel.resources.shared_bytes for kernel in kernels]
    counted = [kernel.attribute("SHARED_SIZE_BYTES") for kernel in kernels]
    notes.update(reported=reported, counted=counted, most=gpu.device.facts.local_mem_size)
    kernel = kernels[0]
    room = gpu.device.facts.local_mem_size - kernel.resources.shared_bytes
    gpu.driver.upload(gpu.x, np.float32([room - 1]))
    return {
        "the assembler reports what is declared": reported[0] == 4096,
        "the driver counts what is declared": counted[0] == 4096,
        "48 KiB beside its own, unasked": outcome(lambda: gpu.queue(kernel, shared_bytes=48 << 10)),
        "asking for a byte more than the most": outcome(lambda: gpu.driver.allow_shared(kernel.function, room + 1)),
        "asking for the most": outcome(lambda: gpu.driver.allow_shared(kernel.function, room)),
        "launching with the most": outcome(lambda: gpu.run(kernel, shared_bytes=room)),
        "its last byte can be used": gpu.first_float() == 3,
    }


def refusals(notes):
    """None of these errors may stick, since the child goes on after them."""
    gpu = Gpu()
    plain = gpu.kernel(WRITE)
    bounded = gpu.kernel(WRITE, bounds="__launch_bounds__(64)")
    module = gpu.driver.load(gpu.build("__global__ void run() {}", ["run"]).image)
    other_arch = "sm_90" if gpu.device.facts.arch.startswith("sm_8") else "sm_80"
    foreign = gpu.compiler.compile("__global__ void run() {}", other_arch, ["run"], [])
    actions = {
        "a block of 2,048": lambda: gpu.queue(plain, block=[2048]),
        "a block 128 deep": lambda: gpu.queue(plain, block=[1, 1, 128]),
        "a block past its launch bounds": lambda: gpu.queue(bounded, block=[128]),
        "a grid 65,536 high": lambda: gpu.queue(plain, grid=[1, 65536]),
        "a kernel that is not there": lambda: gpu.driver.function(module, "missing"),
        "code for another architecture": lambda: gpu.driver.load(foreign.image),
        "allocating nothing": lambda: gpu.driver.allocate(0),
        "allocating 1 TiB": lambda: gpu.driver.allocate(1 << 40),
    }
    answers = {name: outcome(action) for name, action in actions.items()}
    answers["the trials' statuses"] = sorted({gpu.status(action) for action in actions.values()})
    answers["the process is kept"] = not gpu.stream.is_spoiled
    answers["the GPU still works"] = gpu.works()
    return answers


def fault(body, notes):
    """`Stream.failures` takes an error for sticky if a second wait meets it too."""
    gpu = Gpu()
    good = gpu.kernel(WRITE)
    bad = gpu.kernel(body)
    return {
        "launching": outcome(lambda: gpu.queue(bad)),
        "waiting": outcome(gpu.stream.wait),
        "waiting again": outcome(gpu.stream.wait),
        "the next launch": outcome(lambda: gpu.queue(good)),
        "allocating": outcome(lambda: gpu.driver.allocate(4)),
        "the trial's status": gpu.status(gpu.stream.wait),
        "the process is given up": gpu.stream.is_spoiled,
    }


def hang(notes):
    launched = FORK.Event()
    hanging = FORK.Process(target=_hang, args=[launched])
    hanging.start()
    try:
        gpu = Gpu()
        was_launched = launched.wait(20)
        hanging.join(0.3)
        was_running = was_launched and hanging.is_alive()
    finally:
        killed_at = time.perf_counter()
        hanging.kill()
    hanging.join(5)
    works = gpu.works()
    notes["seconds from the kill to another process's result"] = time.perf_counter() - killed_at
    return {"a kill ends it": was_running and not hanging.is_alive(), "another process is unharmed": works}


def _hang(launched):
    """The kernel is long but not endless, so that the card comes free even if the kill fails."""
    gpu = Gpu()
    gpu.queue(gpu.kernel("for (int i = 0; i < 200000000 && !*(volatile float *)x; i++) {}"))
    launched.set()
    gpu.stream.wait()


def held_stream(notes):
    gpu = Gpu()
    queue = partial(gpu.queue, gpu.kernel("x[threadIdx.x] += 1;"), block=[64])
    gpu.stream.time(queue, is_held=False)

    def queue_late():
        time.sleep(0.005)
        queue()

    def median_us(queue_work, is_held):
        return 1e3 * statistics.median(gpu.stream.time(queue_work, is_held) for _ in range(15))

    held = median_us(queue, is_held=True)
    unheld = median_us(queue, is_held=False)
    held_and_late = median_us(queue_late, is_held=True)
    notes["microseconds"] = {
        "held": held,
        "unheld": unheld,
        "held, with a host that is 5 ms late": held_and_late,
        "unheld, with a host that is 5 ms late": median_us(queue_late, is_held=False),
        "held, with no kernel": median_us(lambda: None, is_held=True),
    }
    started = time.perf_counter()
    gpu.stream.time(gpu.stream.wait, is_held=True)  # This waits for a gate that nobody opens.
    notes["seconds until the gate gives up"] = time.perf_counter() - started
    return {
        "holding adds no time": 0 < held <= 1.1 * unheld,
        "holding hides the host's delay": held_and_late < held + 100,
        "the GPU works after the gate has given up": gpu.works(),
    }


def clock(notes):
    gpu = Gpu()
    gpu.run(gpu.kernel(WRITE))
    started = time.perf_counter()
    reading = gpu.driver.clock()
    notes["milliseconds for a reading"] = 1e3 * (time.perf_counter() - started)
    notes["reading"] = str(reading)
    return {
        "NVML knows the driver's version": "for CUDA" not in gpu.device.driver,
        "NVML finds the GPU by its UUID, and has a clock": reading is not None and reading.mhz > 0,
        "a card at rest is not taken for disturbed": reading is not None and not reading.is_disturbed,
    }


def one_lock(notes):
    """A GPU's uid names its lock."""
    devices = probe(["cuda", "opencl"]).devices
    notes["devices"] = [f"{device.language} {device.uid} {device.facts.name} {device.fault}" for device in devices]
    gpus = [device for device in devices if device.facts.kind == "gpu" and device.facts.vendor.startswith("NVIDIA")]
    by_cuda = {device.uid for device in gpus if device.language == "cuda"}
    by_opencl = {device.uid for device in gpus if device.language == "opencl"}
    is_alike = None
    if by_opencl and "stand-in" not in gpus[0].facts.name.lower():
        is_alike = by_cuda == by_opencl
    return {"OpenCL and CUDA give a GPU the same uid": is_alike}


def starting(notes):
    uuid = in_own_process(_first_uuid)
    answers = {
        "with no GPU visible": in_own_process(_start_with, ""),
        "with a GPU named by its UUID": in_own_process(_start_with, uuid),
        "with a GPU that is not there": in_own_process(_start_with, "99"),
    }
    CudaDriver()
    answers["again, in a fork"] = in_own_process(outcome, CudaDriver)
    return answers


def _first_uuid():
    driver = CudaDriver()
    return f"GPU-{UUID(bytes=driver.call('uuid', driver.call('device', 0)).bytes)}"


def _start_with(visible):
    os.environ["CUDA_VISIBLE_DEVICES"] = visible
    return outcome(CudaDriver)


def building(notes):
    """Where there is a driver, NVRTC has a cache of its own, which tunefleet turns off."""
    compiler = Nvrtc()
    text = f"__global__ void run(long *x) {{ x[0] = {time.time_ns()}; }}"
    first = compiler.compile(text, "sm_80", ["run"], [])
    second = compiler.compile(text, "sm_80", ["run"], [])
    for header in ("cuda_fp16.h", "mma.h", "cuda/std/cstdint"):
        notes[header] = compiler.compile(f"#include <{header}>\n{text}", "sm_80", [], []).log[:200] or "ok"
    return {
        "a second build has the assembler's report too": bool(second.resources),
        "a second build has the same code": first.code_digest == second.code_digest,
        "building leaves the driver unstarted": api.cuDeviceGetCount()[0] == api.CUresult.CUDA_ERROR_NOT_INITIALIZED,
    }


QUESTIONS = {
    "results": results,
    "registers": registers,
    "shared memory": shared_memory,
    "refusals": refusals,
    **{name: partial(fault, body) for name, body in FAULTS.items()},
    "held stream": held_stream,
    "clock": clock,
    "one lock": one_lock,
    "building": building,
    "starting": starting,
    "hang": hang,
}
