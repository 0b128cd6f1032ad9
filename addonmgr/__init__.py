"""Keeps a Kubernetes cluster in step with a directory of addon manifests."""
