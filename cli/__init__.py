"""The `tune` command. Internal."""
