"""From a partial cloud to a completed one: predict, then merge."""
