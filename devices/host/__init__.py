"""Linux plumbing: cores, locks, shared memory and clean-up. Internal."""
