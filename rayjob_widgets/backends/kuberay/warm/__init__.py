"""Clusters that stay for further jobs, and end themselves.

Each is the cluster of a RayJob whose entrypoint is an idle timer. Its jobs go to its dashboard.
"""
