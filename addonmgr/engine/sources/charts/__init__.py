"""Charts: rendered against the cluster, stored so that they are generated once, and their hooks."""
