"""The guided strategy and its model. Internal."""
