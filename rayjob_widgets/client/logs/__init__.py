"""Follows a job's log on its cluster, and reads the copy."""
