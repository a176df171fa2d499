"""The record of each run: what was asked for, from which files, and how it ended."""
