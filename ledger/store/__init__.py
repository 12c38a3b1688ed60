"""What a commit writes, and how it is read back."""
