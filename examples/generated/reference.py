import numpy as np


def polynomial(c, x):
    return np.polynomial.polynomial.polyval(x.astype("float64"), c)
