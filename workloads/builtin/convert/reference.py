import numpy as np


def signal(rng, shape, values):
    low, high = {"mixed": (-128, 127), "negative": (-128, -1), "positive": (1, 127)}[values]
    return rng.integers(low, high, shape, np.int8, endpoint=True)


def convert(x, zero_point, scale):
    with np.errstate(all="ignore"):
        return {"y": (x.astype(np.int32) - zero_point).astype(np.float32) * np.float32(scale)}
