import numpy as np


def product(a, b):
    return a.astype(np.float32) @ b.astype(np.float32)
