"""The small language of constraints and sizes. Internal."""
