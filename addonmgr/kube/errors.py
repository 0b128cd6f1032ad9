"""Errors at the client's edge, and which of them are worth another try."""

import re
from dataclasses import dataclass

# Each kind has its own words for it, under the same reason as any other invalid value.
_IMMUTABLE = re.compile(
    r"\bimmutable\b|may not change|cannot change|may not be (changed|updated)|updates to .* forbidden"
)


class KubeError(Exception):
    """Anything that went wrong on the way to the API server, or there."""

    permanent = False
    retry_after = 0.0


class NoKubeconfig(KubeError):
    """There is no usable way to reach a cluster."""


class Unreachable(KubeError):
    """No answer came. A write may have landed all the same."""


class Fenced(KubeError):
    """A write was not sent, because this process may no longer write."""


class Unwatchable(KubeError):
    """A kind can be listed but not watched, so its changes are seen only at each resync."""


@dataclass(frozen=True, slots=True)
class Cause:
    field: str
    message: str


class Refused(KubeError):
    """The server answered with an error."""

    def __init__(
        self,
        status: int,
        message: str,
        *,
        reason: str = "",
        about: tuple[str, str] = ("", ""),
        causes: tuple[Cause, ...] = (),
        retry_after: float = 0.0,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason
        self.about = about
        """The resource and name that the answer is about, such as a missing namespace."""
        self.causes = causes
        self.retry_after = retry_after
        self.permanent = _is_permanent(status, message)

    @property
    def raced(self) -> bool:
        """The object is no longer the one that the request was made for."""
        return self.status == 409 or any(cause.field == "metadata.uid" for cause in self.causes)

    @property
    def immutable_fields(self) -> list[str]:
        """Empty unless they are the only reason for the refusal."""
        only = (
            self.status == 422 and not self.raced and all(_IMMUTABLE.search(c.message) for c in self.causes)
        )
        return sorted({cause.field for cause in self.causes}) if only else []

    @property
    def unserved(self) -> bool:
        """The path itself is unknown, which says nothing about any object."""
        return self.status == 404 and not self.about[1]


def _is_permanent(status: int, message: str) -> bool:
    """Whether the same request would get the same answer, whatever else is applied meanwhile."""
    if status == 500:
        return "failed to create typed patch object" in message or "request is too large" in message
    if status == 403:
        return "denied the request" in message or "violates PodSecurity" in message
    # An address or port can be held by a Service that is about to be pruned.
    return status in (400, 413, 415, 422) and "already allocated" not in message
