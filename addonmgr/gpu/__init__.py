"""Whether a cluster's GPUs are usable, and if not, why."""
