"""Text that was pasted as an entrypoint, and was written for somewhere else."""
