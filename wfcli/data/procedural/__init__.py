"""Procedural shapes, generated from a seed."""
