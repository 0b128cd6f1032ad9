"""All that a set keeps in the cluster."""
