"""Kueue: a namespace's queues, and why a job waits in one."""
