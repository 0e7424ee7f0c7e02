"""Summaries of results. Internal."""
