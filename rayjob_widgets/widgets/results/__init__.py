"""A job's value and output files."""
