"""Divides a scan into object instances, with their support surfaces and boxes."""
