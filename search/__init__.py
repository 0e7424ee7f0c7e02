"""Expressions, spaces, splitting, strategies and the coordinator. Internal."""
