"""The fault harness. bench/README.md describes it."""
