"""Finding events by what they are about."""
