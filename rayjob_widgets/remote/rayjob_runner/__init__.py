"""Runs a job's command, and gives the job a way back through Ray's log folder.

It needs only the standard library of Python 3.9, and in ``courier`` the cluster's own Ray.
``protocol`` has what a client must know.
"""
