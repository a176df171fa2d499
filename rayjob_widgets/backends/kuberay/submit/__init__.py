"""Creates a RayJob, and brings its files to its cluster."""
