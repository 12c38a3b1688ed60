"""Carrying out the ledger's decisions in the cluster."""
