def affine(params, x):
    y = params["scale"] * x.astype("float32")
    return {"y": y.clip(params["low"], params["high"])}
