"""Dropping old history."""
