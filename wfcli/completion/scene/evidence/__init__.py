"""Gathers the evidence for each object: from the sensor, a labelled box, and the other objects."""
