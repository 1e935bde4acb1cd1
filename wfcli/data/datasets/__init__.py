"""Datasets on disk, and the registry that opens them by name."""
