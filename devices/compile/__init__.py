"""Caching and joint builds, for back ends that have a compiler. Internal."""
