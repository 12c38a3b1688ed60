"""Which running pods should give way or move."""
