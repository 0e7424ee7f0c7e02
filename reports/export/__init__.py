"""Stored results as tables. Internal."""
