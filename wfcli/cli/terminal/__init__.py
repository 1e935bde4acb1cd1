"""What a terminal shows besides results: messages and progress."""
