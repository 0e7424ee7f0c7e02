"""Which config wins. Internal."""
