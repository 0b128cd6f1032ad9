"""What the server serves, and the cache of live objects."""
