"""What a change to a cluster's manifests would cost."""
