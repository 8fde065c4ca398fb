"""Finding events, and showing them with their secrets masked."""
