import numpy as np


def spmv(rows, starts, columns, values, x):
    row_of_value = np.repeat(np.arange(rows), np.diff(starts))
    return np.bincount(row_of_value, values.astype(np.float64) * x[columns], minlength=rows)
