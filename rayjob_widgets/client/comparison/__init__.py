"""Compares runs from their records, so that no cluster is needed."""
