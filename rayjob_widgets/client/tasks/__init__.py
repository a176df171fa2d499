"""Tools for the background tasks: waiting for each other, and going on after a bug."""
