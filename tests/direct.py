"""Calls the built-in kernels with no worker between, for sweeps in which a trial for each input would take too long.

OpenCL runs in a process of its own, which is this file, because one that has loaded OpenCL must not fork.
"""

import os
import pickle
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

_PAGE_BYTES = 4096
_GUARD = np.random.default_rng(0).integers(1, 256, 1 << 16, np.uint8)
_RTOL_BY_BYTES = {4: 1e-4, 8: 1e-10}


class Call(NamedTuple):
    """`outputs` has what the output and scratch arrays hold before the plan's launches."""

    plan: object
    inputs: dict
    outputs: dict


def joined_source(workload, variants, names):
    """Return a copy of the source for each variant's macros, with the variant's number after each of the `names`.

    Starting a compiler and reading its headers costs more than compiling one variant.
    """
    source = "".join(map(workload.bundle.text, workload.kernel.sources))
    own_macros = set(re.findall(r"#define (\w+)", source))
    text = ""
    for number, variant in enumerate(variants):
        macros = variant | {name: f"{name}_{number}" for name in names}
        text += "".join(f"#define {name} {value}\n" for name, value in macros.items())
        text += source
        text += "".join(f"#undef {name}\n" for name in [*macros, *own_macros])
    return text


def assert_right_on_opencl(cases, names, rtol=None, may_warn=True):
    """Require each plan to give its dataset's answers, within the tolerance that a trial has."""
    calls = []
    for plan, dataset in cases:
        outputs = {}
        for name in plan.elements.keys() - dataset.inputs.keys():
            unknown = np.zeros(plan.elements[name], plan.instance.dtypes[name])
            outputs[name] = _unlike(dataset.expected.get(name, unknown))
        calls.append(Call(plan, dataset.inputs, outputs))
    for (plan, dataset), outputs in zip(cases, call_opencl(calls, names, may_warn), strict=True):
        for name, expected in dataset.expected.items():
            wrong = _wrong_places(outputs[name], expected, dataset.scales[name], rtol)
            assert not wrong.size, (plan.defines, plan.instance.problem, name, outputs[name], expected)


def _unlike(expected):
    """Return values that all fail, so that an element which is never written shows."""
    if expected.dtype.kind in "iu":
        return ~expected
    parts = expected.view(expected.real.dtype)
    return np.where(np.isnan(parts), 0, np.nan).astype(parts.dtype).view(expected.dtype)


def _wrong_places(got, expected, scale, rtol):
    """A complex number's two parts count as two places."""
    if expected.dtype.kind in "iu":
        return np.flatnonzero(got != expected)
    real = expected.real.dtype
    if rtol is None:
        rtol = _RTOL_BY_BYTES[real.itemsize]
    with np.errstate(all="ignore"):
        slack = np.repeat(rtol * (np.abs(expected) + scale), expected.itemsize // real.itemsize)
        slack[~np.isfinite(slack)] = 0
        return np.flatnonzero(~np.isclose(got.view(real), expected.view(real), rtol=0, atol=slack, equal_nan=True))


def call_opencl(calls, names, may_warn=True, guard_bytes=_GUARD.size):
    """Return each call's outputs. The calls share a workload, a device and flags. `names` are as for `joined_source`.

    A call must print nothing, leave its inputs as they are, and write nothing around its arrays.
    """
    variants = []
    requests = []
    for plan, inputs, outputs in calls:
        if plan.defines not in variants:
            variants.append(plan.defines)
        number = variants.index(plan.defines)
        launches = [
            (f"{launch.function}_{number}", launch.global_size, launch.local_size, launch.arguments)
            for launch in plan.launches
        ]
        label = f"{plan.defines} on {plan.instance.problem}"
        requests.append((label, launches, plan.scalars, inputs, outputs, guard_bytes))
    (flags,) = {call.plan.flags for call in calls}
    if may_warn:
        flags += ("-w",)
    instance = calls[0].plan.instance
    text = joined_source(instance.workload, variants, names)
    Path("calls.pickle").write_bytes(pickle.dumps((instance.facts.name, text, list(flags), requests)))
    settings = {"POCL_CACHE_DIR": os.path.abspath("pocl"), "POCL_MAX_PTHREAD_COUNT": "1", "PYOPENCL_NO_CACHE": "1"}
    done = subprocess.run([sys.executable, "-P", __file__], env=os.environ | settings, capture_output=True, text=True)
    printed = done.stdout + done.stderr
    assert done.returncode == 0 and not printed, printed
    return pickle.loads(Path("outputs.pickle").read_bytes())


def _serve():
    import pyopencl as cl

    device_name, text, flags, requests = pickle.loads(Path("calls.pickle").read_bytes())
    devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    context = cl.Context([next(device for device in devices if device.name.strip() == device_name)])
    queue = cl.CommandQueue(context)
    program = cl.Program(context, text).build(flags)
    kernels = {kernel.function_name: kernel for kernel in program.all_kernels()}
    outputs = [_call(queue, kernels, *request) for request in requests]
    Path("outputs.pickle").write_bytes(pickle.dumps(outputs))


def _call(queue, kernels, label, launches, scalars, inputs, outputs, guard_bytes):
    import pyopencl as cl

    before, places = _between_guards(inputs | outputs, _GUARD[:guard_bytes])
    buffer = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=before)
    values = scalars | {name: buffer[place] for name, place in places.items()}
    for function, global_size, local_size, arguments in launches:
        for position, name in enumerate(arguments):
            kernels[function].set_arg(position, values[name])
        cl.enqueue_nd_range_kernel(queue, kernels[function], global_size, local_size)
    after = np.empty_like(before)
    cl.enqueue_copy(queue, after, buffer)

    written = {}
    for name, array in outputs.items():
        written[name] = after[places[name]].view(array.dtype).copy()
        after[places[name]] = before[places[name]]
    assert np.array_equal(after, before), f"an input or a guard was changed by {label}"
    return written


def _between_guards(arrays, guard):
    """Return bytes that hold the arrays, and the slice of each. A sub-buffer must start on a boundary."""
    pieces = [guard]
    places = {}
    for name, array in arrays.items():
        start = sum(map(len, pieces))
        places[name] = slice(start, start + array.nbytes)
        pieces += [array.view(np.uint8), guard[: -array.nbytes % _PAGE_BYTES], guard]
    return np.concatenate(pieces), places


if __name__ == "__main__":
    _serve()
