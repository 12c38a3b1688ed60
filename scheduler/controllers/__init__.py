"""Each controller brings one part of the state to where it should be."""
