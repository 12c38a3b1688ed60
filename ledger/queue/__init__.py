"""The work that waits, and who has it in hand."""
