import numpy as np


def is_a_top_k(scores, values, columns, n, k):
    """Equal scores make many answers right, so this checks what all of them have in common."""
    largest = np.sort(scores, axis=1)[:, ::-1][:, :k]
    assert np.array_equal(values, largest), "the values are not the largest, in order"
    assert ((columns >= 0) & (columns < n)).all(), "a column is out of range"
    assert np.array_equal(np.take_along_axis(scores, columns, axis=1), values), "a column holds another value"
    assert (np.diff(np.sort(columns, axis=1), axis=1) > 0).all(), "a column is taken twice"
