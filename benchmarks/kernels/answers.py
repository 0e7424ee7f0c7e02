import numpy as np


def smooth(x):
    return (x[:-2] + x[1:-1] + x[2:]) / 3


def scale(x):
    return 3 * x + 1


def heavy(x, taps):
    return np.correlate(x[:-1].astype(np.float64), np.arange(1, taps + 1))


def stencil(x):
    return (x[1:-1, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:] + x[:-2, 1:-1] + x[2:, 1:-1]) * 0.2


def product(a, b):
    return a.astype(np.float64) @ b
