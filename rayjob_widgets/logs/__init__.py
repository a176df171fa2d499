"""A job's output: mirrored to disk, decoded as a terminal would, and searched."""
