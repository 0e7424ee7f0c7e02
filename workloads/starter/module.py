def saxpy(n, a, x, y, CHUNK):
    """y = a * x + y, in chunks. Small ones stay in the cache, and large ones need fewer calls."""
    for start in range(0, n, CHUNK):
        part = slice(start, start + CHUNK)
        y[part] += a * x[part]
