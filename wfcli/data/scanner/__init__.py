"""The virtual scanner: simulated sensor measurements of triangle meshes."""
