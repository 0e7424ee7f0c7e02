"""A worker, which owns one device. It runs in a Ray actor or a thread, and loads no driver. Internal."""
