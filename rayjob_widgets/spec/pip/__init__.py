"""A job's packages, and the index that they come from."""
