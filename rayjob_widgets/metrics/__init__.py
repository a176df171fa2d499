"""Finds a job's metrics in its output and its frameworks' files, and arranges them in charts."""
