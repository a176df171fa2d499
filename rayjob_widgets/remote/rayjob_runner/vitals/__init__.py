"""Measures a running job: its processes, its ranks, its nodes and its silence."""
