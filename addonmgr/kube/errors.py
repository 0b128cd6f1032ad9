"""Errors at the client's edge, and which of them are worth another try."""

import re
from dataclasses import dataclass

# Each kind has its own words for it, under the same reason as any other invalid value.
_IMMUTABLE = re.compile(
    r"\bimmutable\b|may not change|cannot change|may not be (changed|updated)|updates to .* forbidden"
)
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"')
_DENIAL = re.compile(r"admission webhook .* denied the request|ValidatingAdmissionPolicy .* denied request")
# The server's merge fails with a bare 500, whether for a repeated key or for a version that is gone.
# If the object does not fit a version that `managedFields` names, the message starts with the field's path.
_MERGE_FAILED = re.compile(
    r"failed to (create typed|create manager|convert|merge|prune|compare)|invalid group/version"
    r"|^(errors:\s+)?\."
)
_UNKNOWN_FIELD = re.compile(r"typed patch object.*field not declared in schema", re.DOTALL)
_NO_RIGHTS = re.compile(r'is forbidden: User ".*" cannot \w+ resource')
_TOO_LARGE = re.compile(r"request is too large|message larger than max")


class KubeError(Exception):
    """Anything that went wrong on the way to the API server, or there."""

    permanent = False
    retry_after = 0.0


class Permanent(KubeError):
    """Trying again is pointless until something changes."""

    permanent = True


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
    def denied(self) -> bool:
        """By a webhook or an admission policy, whose author chooses the status and the words."""
        return is_denial(str(self))

    @property
    def is_outage(self) -> bool:
        """The server could not judge the request, and no webhook or extension is why."""
        is_its_own = "etcd" in str(self) and self.status >= 500
        return not self.permanent and (self.status in (401, 429) or is_its_own)

    @property
    def lacks_rights(self) -> bool:
        return self.status == 403 and bool(_NO_RIGHTS.search(str(self)))

    @property
    def raced(self) -> bool:
        """The object is no longer the one that the request was made for."""
        is_other = self.status == 409 or any(cause.field == "metadata.uid" for cause in self.causes)
        return is_other and not self.denied

    @property
    def invalid(self) -> bool:
        """By the server's own validation."""
        return self.status == 422 and not self.raced and not self.denied

    @property
    def immutable_fields(self) -> list[str]:
        """Empty unless they are the only reason for the refusal."""
        only = self.invalid and all(_IMMUTABLE.search(_QUOTED.sub("", c.message)) for c in self.causes)
        return sorted({cause.field for cause in self.causes}) if only else []

    @property
    def conflicting(self) -> bool:
        """Invalid for more than an immutable field, so fields that the manifest lacks may be the cause."""
        return self.invalid and not self.immutable_fields

    @property
    def cannot_merge(self) -> bool:
        """Server-side apply gave up before the object was judged, so another kind of write may pass."""
        failed = self.status == 500 and not self.reason and _MERGE_FAILED.search(str(self))
        return self.status == 415 or bool(failed and not _UNKNOWN_FIELD.search(str(self)))

    @property
    def unserved(self) -> bool:
        """The path itself is unknown, which says nothing about any object."""
        return self.status == 404 and not self.about[1]


def is_denial(message: str) -> bool:
    return bool(_DENIAL.search(message))


def _is_permanent(status: int, message: str) -> bool:
    """Whether the same request would get the same answer, whatever else is applied meanwhile."""
    if is_denial(message):
        # A policy whose parameters have yet to come "failed to configure".
        return status < 500 and status != 429 and "failed to configure" not in message
    if status in (429, 500):
        return "failed to create typed patch object" in message or bool(_TOO_LARGE.search(message))
    if status == 403:
        return "violates PodSecurity" in message
    # An address or port can be held by a Service that is about to be pruned.
    return status in (400, 413, 415, 422) and "already allocated" not in message
