"""Carries decisions out: scheduling, applying, pruning and the inventory."""
