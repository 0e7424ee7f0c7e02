"""Runs one job. Internal."""
