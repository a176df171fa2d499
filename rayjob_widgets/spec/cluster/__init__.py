"""The cluster that a job asks for, and whether a job fits a cluster."""
