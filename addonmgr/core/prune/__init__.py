"""Whether and when an object without a manifest is deleted."""
