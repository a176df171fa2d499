"""The blocking API, and the background tasks that follow jobs for it."""
