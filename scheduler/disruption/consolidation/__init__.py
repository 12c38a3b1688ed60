"""Finds the moves that pay, and those that must be made whatever they cost."""
