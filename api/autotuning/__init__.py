"""Tuning a function from inside the program that calls it."""
