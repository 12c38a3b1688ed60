"""Which running pods should move, and how they get there."""
