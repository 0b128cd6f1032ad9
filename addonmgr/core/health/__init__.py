"""Whether an object works, and why its pods do not."""
