"""Applying a request, and what it is told."""
