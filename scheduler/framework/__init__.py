"""What a filter and a scorer are, and how they are run."""
