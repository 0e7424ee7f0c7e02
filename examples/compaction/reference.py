def compact(x, threshold):
    kept = x[x > threshold]
    return {"kept": kept, "count": len(kept)}
