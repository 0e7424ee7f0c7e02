"""Starting Ray, placing workers and running a job. Internal."""
