"""Keeps the status of each watched job fresh."""
