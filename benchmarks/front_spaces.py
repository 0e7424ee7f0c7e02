"""Spaces with two objectives, for fronts.py. The search was never tuned on those in `HELD_OUT`."""

import itertools
import math
import random

import pyarrow.parquet as pq

from tunefleet.search.objectives import FASTEST, Goal, Objective
from tunefleet.search.replay import Recording
from tunefleet.storage.recorded import read_recording


def two_devices(folder, kernel, first, second):
    """One config has to serve two GPUs."""
    own, other = (read_recording(folder / f"{kernel}-{device}.parquet") for device in (first, second))
    times = {key: other.times_ms[key] and time_ms for key, time_ms in own.times_ms.items()}
    metrics = {key: {"other_ms": other.times_ms[key]} for key in times if times[key]}
    return Recording(kernel, own.names, times, metrics=metrics), Objective((FASTEST, Goal("minimise", "other_ms")))


def time_and_build(folder, name):
    """A kernel that is compiled at run time should be quick to build too."""
    path = folder / f"{name}.parquet"
    own = read_recording(path)
    rows = pq.read_table(path).to_pylist()
    metrics = {own.space.key(row): {"compile_ms": row["compile_ms"]} for row in rows}
    objective = Objective((FASTEST, Goal("minimise", "compile_ms")))
    return Recording(name, own.names, own.times_ms, metrics=metrics), objective


def made_up(label, parameters, measure, *goals):
    """`measure` gets a factor of 3% roughness and a config. It returns the metrics, or None for a failure."""
    draw = random.Random(0)
    times, metrics = {}, {}
    for key in itertools.product(*parameters.values()):
        measured = measure(draw.lognormvariate(0, 0.03), *key)
        times[key] = measured.pop("time_ms") if measured else None
        metrics[key] = measured or {}
    return Recording(label, tuple(parameters), times, metrics=metrics), Objective(goals)


def precision(folder):
    """Mostly names. The error spans many powers of ten, so its goal is the number of digits that are right."""
    types = {"f64": (4.0, 1e-16), "f32": (2.0, 6e-8), "f16": (1.1, 5e-4), "bf16": (1.0, 4e-3)}

    def measure(roughness, stored, product, total, fast_math, terms, tile, unroll):
        if tile * unroll * types[total][0] > 1024:
            return None
        casts = (stored != product) + (product != total)
        work = types[product][0] * terms / (6 if fast_math else 4) + types[total][0] / 2 + 0.3 * casts
        misfit = math.log2(tile * types[stored][0] / 64) ** 2 / 12 + math.log2(unroll / 4) ** 2 / 15
        error = types[stored][1] + terms * types[product][1] + types[total][1] * 64 / unroll + 30.0**-terms
        time_ms = (types[stored][0] + work) * (1 + misfit) * roughness
        return {"time_ms": time_ms, "digits": -math.log10(error + fast_math * 2e-6)}

    parameters = dict.fromkeys(("STORED", "PRODUCT", "TOTAL"), tuple(types))
    parameters |= {"FAST_MATH": (0, 1), "TERMS": (2, 3, 4, 6, 8, 10), "TILE": (8, 16, 32, 64, 128)}
    return made_up("precision", parameters | {"UNROLL": (1, 2, 4, 8)}, measure, FASTEST, Goal("maximise", "digits"))


def broken_front(folder):
    """ZDT3 on a grid too large to score whole: a front in five pieces, partly below 0, with its optimum off centre."""

    def measure(roughness, first, *others):
        share = first / 24
        distance = 1 + 9 * sum(abs(value - best) / 5 for value, best in zip(others, (1, 4, 0, 3), strict=True)) / 4
        loss = distance - math.sqrt(share * distance) - share * math.sin(10 * math.pi * share)
        return {"time_ms": 1 + share, "loss": loss}

    parameters = {"X": range(25)} | dict.fromkeys("ABCD", range(6))
    return made_up("zdt3", parameters, measure, FASTEST, Goal("minimise", "loss"))


def energy(folder):
    """A roofline with two clocks: the power rises with the cube of the core's, and small tiles waste the memory's."""

    def measure(roughness, core_mhz, memory_mhz, threads, tile_x, tile_y, staged):
        registers = 24 + 3 * tile_x * tile_y
        if registers * threads > 65536:
            return None
        occupancy = min(1, 65536 // (registers * threads) * threads / 1024)
        compute = 1400 / core_mhz * (1 + 1.5 / (tile_x * tile_y) + 0.15 * staged) / occupancy**0.5
        traffic = (1 / tile_x + 1 / tile_y) * (0.6 if staged else 1) * (1 + 48 / threads)
        time_ms = (compute**3 + (traffic * 2400 / memory_mhz) ** 3) ** (1 / 3) * roughness
        power_w = 45 + 150 * (core_mhz / 1400) ** 3 * occupancy * compute / time_ms + memory_mhz / 40
        return {"time_ms": time_ms, "energy_j": (power_w * time_ms + 40 * traffic) / 1e3}

    parameters = {"CORE_MHZ": range(600, 1900, 100), "MEMORY_MHZ": (800, 1200, 1600)}
    parameters |= {"THREADS": (32, 64, 96, 128, 192, 256, 512, 1024)}
    parameters |= dict.fromkeys(("TILE_X", "TILE_Y"), (1, 2, 3, 4, 8)) | {"STAGED": (0, 1)}
    return made_up("energy", parameters, measure, FASTEST, Goal("minimise", "energy_j"))


SPACES = {
    "convolution-two-gpus": lambda folder: two_devices(folder, "convolution", "a100", "mi250x"),
    "convolution-build": lambda folder: time_and_build(folder, "convolution-a4000"),
    "precision": precision,
    "zdt3": broken_front,
    "dedispersion-two-gpus": lambda folder: two_devices(folder, "dedispersion", "a4000", "mi250x"),
    "energy": energy,
}
HELD_OUT = ("dedispersion-two-gpus", "energy")
