"""The networks, and their checkpoint files."""
