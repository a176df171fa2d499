"""Which files travel with a job, and how they are packed."""
