"""Parquet schemas, writing and querying. Internal."""
