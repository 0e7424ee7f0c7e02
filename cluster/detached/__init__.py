"""Starts and follows a job that runs in another process or on a cluster's head. Internal."""
