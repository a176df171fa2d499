"""Finds secrets, and keeps them out of all that is shown or stored."""
