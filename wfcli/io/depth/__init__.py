"""Depth images, with their camera intrinsics, colour images and instance masks."""
