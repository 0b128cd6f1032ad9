"""Plans and deletes the objects whose manifest is gone."""
