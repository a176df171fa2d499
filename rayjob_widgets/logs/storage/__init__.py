"""A log's exact bytes, copied to disk and kept there."""
