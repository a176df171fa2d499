"""Reads a RayJob's log and results, from its cluster or from its submitter pod."""
