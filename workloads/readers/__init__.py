"""Turns TOML files, T1 files and Python values into workloads. Internal."""
