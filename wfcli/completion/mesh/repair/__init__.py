"""Closes the holes of a scanned mesh, and keeps its faces."""
