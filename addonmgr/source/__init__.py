"""From a directory to the manifests that it holds."""
