"""Many files in one run: listing inputs, naming and protecting outputs, and overlapping I/O with compute."""
