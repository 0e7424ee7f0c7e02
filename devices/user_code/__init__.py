"""Child processes for users' Python code. Internal."""
