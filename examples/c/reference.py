def dot(x, y):
    return x.astype("float64") @ y
