"""Checks a job, records it and sends it to its cluster, the first time or again."""
