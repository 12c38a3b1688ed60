"""What a running cluster costs, and what its pods would cost packed afresh."""
