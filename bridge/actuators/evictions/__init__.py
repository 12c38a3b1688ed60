"""Carrying out moves: marks on the nodes, evictions, deletion costs, and the words for them."""
