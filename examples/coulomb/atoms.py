import numpy as np


def make(rng, count, LAYOUT):
    """Every layout gets the same `rng`, and so the same atoms. None lies in the grid's plane."""
    atoms = rng.uniform(low=[0, 0, 0.5, -1], high=[1, 1, 1.5, 1], size=(count, 4))
    return atoms if LAYOUT == "array_of_structs" else atoms.T


def potential(atoms, side, spacing, LAYOUT):
    fields = atoms.T if LAYOUT == "array_of_structs" else atoms
    x, y, z, charge = fields.astype(np.float64)
    rows, columns = np.indices((side, side, 1))[:2] * spacing
    distances = np.sqrt((x - columns) ** 2 + (y - rows) ** 2 + z**2)
    return (charge / distances).sum(axis=-1)
