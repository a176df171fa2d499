"""Reads a job's status, and the reason for it, from Kubernetes objects."""
