"""Finds the mistakes in a job before it is submitted."""
