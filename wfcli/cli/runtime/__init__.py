"""Process-level support for every command: the typer base class, signals, streams and versions."""
