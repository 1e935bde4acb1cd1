"""Closed triangle meshes of completed objects."""
