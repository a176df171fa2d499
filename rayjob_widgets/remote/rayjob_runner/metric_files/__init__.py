"""Follows the files in which a job's trainers record their metrics, and serves what is new.

The runner does that on its own node. On each other node that the job uses, a small process does,
and the courier brings its findings to the runner. All go into one spool, which only grows.
"""
