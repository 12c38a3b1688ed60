"""The life of the nodes that we buy: planned, arrived or failed, and released."""
