"""Data that a job gets beside its folder: its names, its files and their hashes."""
