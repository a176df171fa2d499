"""Brings a run's inputs and checkpoint to each of its nodes, and its checkpoints back to the head.

One process does that for each run and node, so that neither the runner nor a worker imports Ray
for it, and a stop does not cut it short. ``stager`` is their side of it, and ``depot`` the head's.
Only a job that needs this package gets it.
"""
