"""A job's report as one HTML page: its sections and their charts. Internal."""
