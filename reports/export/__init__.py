"""Stored results as tables and as C headers. Internal."""
