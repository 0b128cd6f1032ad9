"""What the engine's outcomes mean for each addon, and the records of that in the cluster."""
