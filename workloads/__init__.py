"""The workload model, its file readers and the built-in workloads. Internal."""
