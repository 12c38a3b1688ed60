"""Deciding recorded batches again."""
