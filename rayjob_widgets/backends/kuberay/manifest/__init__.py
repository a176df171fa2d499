"""Writes a job as a RayJob and its Secret, and reads it back from them."""
