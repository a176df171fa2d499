"""Chooses and packs the files that are uploaded with a job."""
