"""What the set has stored in the cluster."""
