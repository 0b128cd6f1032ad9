"""From what the reader finds to the catalog, where that needs the cluster."""
