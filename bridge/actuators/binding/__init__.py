"""Binding pods, and saying why the others wait."""
