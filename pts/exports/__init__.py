"""Events to the files that other tools read."""
