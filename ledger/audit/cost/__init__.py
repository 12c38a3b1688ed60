"""What the nodes cost over a period, and whose pods held them."""
