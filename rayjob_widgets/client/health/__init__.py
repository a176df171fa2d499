"""Whether a running job is stuck, what it uses, and what its processes are doing."""
