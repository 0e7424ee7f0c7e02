"""The model behind the guided strategy. Internal."""
