"""Checking the ledger, and dropping its old history."""
