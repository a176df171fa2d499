"""Finds a client's cluster, signs in to it, or starts one on this machine."""
