"""Geometric primitives that several layers share."""
