"""The Jupyter widgets. They do no I/O themselves, and their handlers never block."""
