"""Plans and writes the objects that have a manifest."""
