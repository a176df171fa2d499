"""Says why a job failed, from its tracebacks, its exit and what its cluster recorded."""
