"""A job as a file or as code, with its secrets as references."""
