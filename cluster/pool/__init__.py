"""Starts and replaces workers. Internal."""
