def gemm(a, b):
    return {"c": a.astype("float64") @ b}
