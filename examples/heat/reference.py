def heat(u, steps):
    u = u.astype("float64")
    for step in range(steps):
        u[1:-1] += 0.25 * (u[:-2] - 2 * u[1:-1] + u[2:]) + 1e-5 * step
    return u
