"""Runs a job that has restarts, so that it needs no kernel.

The user's job stays on the head, and only coordinates. Each attempt is a job of its own, whose log
and files are passed on as if they were this job's.
"""
