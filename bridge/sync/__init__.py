"""Keeping the ledger in step with the cluster."""
