"""Search spaces: counting, enumerating and sampling the valid configs. Internal."""
