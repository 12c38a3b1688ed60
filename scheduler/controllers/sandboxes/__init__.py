"""Which warm pods go to which sandbox."""
