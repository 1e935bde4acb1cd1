"""Distances and scores between point clouds."""
