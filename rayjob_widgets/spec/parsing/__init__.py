"""Reads the text that people type, paste or keep in files."""
