"""kube-addon-manager's environment variables that no option of ours mirrors."""

import os
import shlex
from collections.abc import Mapping
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from addonmgr.core.model import GroupKind

_TAKEN = ("--kubeconfig", "--context")
_REFUSED = frozenset(
    {
        "-n",
        "--namespace",
        "-s",
        "--server",
        "--cluster",
        "--user",
        "--username",
        "--password",
        "--token",
        "--as",
        "--as-group",
        "--as-uid",
        "--as-user-extra",
        "--client-certificate",
        "--client-key",
        "--certificate-authority",
        "--insecure-skip-tls-verify",
        "--tls-server-name",
    }
)


def with_kubectl_opts(
    kubeconfig: str | None, context: str | None, environment: Mapping[str, str] = os.environ
) -> tuple[str | None, str | None, list[str]]:
    """The kubeconfig and context, from KUBECTL_OPTS where not given, and the words ignored there."""
    try:
        words = iter(shlex.split(environment.get("KUBECTL_OPTS", "")))
    except ValueError as error:
        raise click.UsageError(f"cannot read KUBECTL_OPTS: {error}") from None
    taken: dict[str, str] = {}
    ignored = []
    for word in words:
        flag, equals, value = word.partition("=")
        if flag.startswith(("-s", "-n")):
            flag = flag[:2]
        if flag in _REFUSED:
            raise click.UsageError(
                f"KUBECTL_OPTS has {flag}, which would change the server, the identity or the namespace; "
                "put that in a kubeconfig and give --kubeconfig"
            )
        if flag in _TAKEN:
            taken[flag] = value if equals else next(words, "")
            if not taken[flag]:
                raise click.UsageError(f"KUBECTL_OPTS has {flag} without a value")
        else:
            ignored.append(word)
    return kubeconfig or taken.get("--kubeconfig"), context or taken.get("--context"), ignored


def prune_list(variable: str) -> "frozenset[GroupKind]":
    kinds = set()
    for word in os.environ.get(variable, "").split():
        parts = word.split("/")
        if len(parts) != 3 or not all(parts[1:]):
            raise click.UsageError(f"{variable} has {word!r}; write group/version/Kind, as in core/v1/Secret")
        kinds.add(("" if parts[0] == "core" else parts[0], parts[2]))
    return frozenset(kinds)
