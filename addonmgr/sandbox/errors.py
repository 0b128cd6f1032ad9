"""The one way in which a sandbox fails."""


class SandboxError(Exception):
    """Says what went wrong and what to do about it."""
