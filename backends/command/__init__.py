"""Runs any program in place of a kernel."""
