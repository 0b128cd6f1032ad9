"""Who the API server takes us for."""

from contextlib import suppress

from addonmgr.kube.client import Client
from addonmgr.kube.errors import Refused

_REVIEW = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}


def username(client: Client) -> str:
    """Empty if it will not say."""
    with suppress(Refused):
        answer = client.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", body=_REVIEW)
        return str(answer["status"]["userInfo"]["username"])
    return ""
