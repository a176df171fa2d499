"""The back end for any Ray dashboard, over its REST API."""
