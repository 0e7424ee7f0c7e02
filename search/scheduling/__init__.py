"""Who runs what, and when. Internal."""
