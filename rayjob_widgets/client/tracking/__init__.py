"""Follows each job to its end, and saves its outcome, log, metrics and results."""
