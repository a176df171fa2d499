"""Functions, cells and notebooks, which `remote/rayjob_call` runs as jobs."""
