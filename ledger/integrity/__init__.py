"""The reads with which `verify` and `replay` check the ledger."""
