"""Finds and opens a RayCluster's dashboard."""
