"""The shared driver of the commands that take many files: planning, running and reporting."""
