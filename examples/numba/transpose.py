"""A transpose in tiles, compiled by Numba."""

import numba


@numba.njit
def transpose(x, y, ROWS, COLUMNS):
    height, width = x.shape
    for top in range(0, height, ROWS):
        for left in range(0, width, COLUMNS):
            for column in range(left, min(left + COLUMNS, width)):
                for row in range(top, min(top + ROWS, height)):
                    y[column, row] = x[row, column]
