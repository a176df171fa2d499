"""Describes and checks a job, and packs its files."""
