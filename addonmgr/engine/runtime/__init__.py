"""The work queue, background work and the clock. Nothing here knows Kubernetes."""
