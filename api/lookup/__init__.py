"""Finding the config to use, in a store or in a winners file. Internal."""
