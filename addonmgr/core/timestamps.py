"""Times as the API writes them. Nothing here reads a clock."""

from datetime import UTC, datetime


def seconds(timestamp: str | None) -> float:
    """Since the epoch; 0 for none."""
    return datetime.fromisoformat(timestamp).timestamp() if timestamp else 0.0


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
