"""Measures the energy of a launch with a processor's or a GPU's own counter."""
