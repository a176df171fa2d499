"""How a RayJob ends: by itself, by a stop, or with its cluster."""
