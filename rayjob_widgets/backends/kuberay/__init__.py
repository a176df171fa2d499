"""Jobs as KubeRay's RayJob resources: pure functions of objects, and thin I/O."""
