"""The service's settings file, as defaults for a command that works on the service's directory."""

import functools
import os
import re
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from addonmgr.cli.addon_manager_env import with_kubectl_opts
from addonmgr.cli.terminal import fail, say

sysconfdir = "/etc"
"""The command that `make install` writes sets this."""

# Only what describes the set. A consent such as --authoritative is given anew for each command, and a second
# daemon must neither take the service's port nor write without the Lease.
_OPTIONS = (
    "admission_path",
    "vars_file",
    "profiles",
    "name",
    "node_name",
    "max_prune",
    "interval",
    "prune_delay",
    "publish",
)
_VARIABLES = (
    ("SOPS_AGE_KEY_FILE",),
    ("SOPS_AGE_KEY",),
    ("GNUPGHOME",),
    ("KUBECTL_PRUNE_WHITELIST_OVERRIDE",),
    ("KUBECTL_EXTRA_PRUNE_WHITELIST",),
    ("HTTPS_PROXY", "https_proxy"),
    ("HTTP_PROXY", "http_proxy"),
    ("NO_PROXY", "no_proxy"),
)
_ASSIGNMENT = re.compile(r"""(?m)^[ \t]*(\w+)[ \t]*=[ \t]*("(?:\\.|[^"\\])*"|'[^']*'|.*)""")


def parse(text: str) -> dict[str, str]:
    """As systemd's EnvironmentFile, in which a bare value keeps its spaces and its #. Raises ValueError."""
    if "\0" in text:
        raise ValueError("it is not text")
    return {
        name: "".join(shlex.split(value)) if value.startswith(("'", '"')) else value.strip()
        for name, value in _ASSIGNMENT.findall(text.replace("\r\n", "\n").replace("\\\n", ""))
    }


def with_service_settings(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def call(**_options: Any) -> None:
        ctx = click.get_current_context()
        if os.environ.get("ADDONMGR_SETTINGS_FILE") != "" and not ctx.params.get("sandbox"):
            _take_settings(ctx)
        command(**ctx.params)

    return call


def _take_settings(ctx: click.Context) -> None:
    named = os.environ.get("ADDONMGR_SETTINGS_FILE")
    file = named or f"{sysconfdir}/default/addonmgr"
    usual = _absolute(f"{sysconfdir}/kubernetes/addons")
    given = None if _is_unset(ctx, "addon_path") else ctx.params["addon_path"]
    try:
        values = parse(Path(file).read_text("utf-8", "surrogateescape"))
    except (OSError, ValueError) as error:
        values = {}
        if named or not isinstance(error, FileNotFoundError):
            problem = f"cannot read the service's settings in {file}: {getattr(error, 'strerror', error)}"
            if given in (None, usual):
                fail(f"{problem}; to go without them, set ADDONMGR_SETTINGS_FILE=''", 2)
            say(f"note: {problem}; going on without them", stderr=True)

    directory = _absolute(values.get("ADDONMGR_ADDON_PATH") or values.get("ADDON_PATH") or usual)
    # Links are not followed, as the set's name comes from the path.
    if given not in (None, directory):
        return
    ctx.params["addon_path"] = directory
    for param in ctx.command.params:
        if param.name in _OPTIONS and _is_unset(ctx, param.name):
            _take_option(ctx, param, values, file)
    if "kubeconfig" in ctx.params:
        _take_cluster(ctx, values, file)
    if key_file := values.get("SOPS_AGE_KEY_FILE"):
        values["SOPS_AGE_KEY_FILE"] = _absolute(key_file)
    for spellings in _VARIABLES:
        if not any(name in os.environ for name in spellings):
            os.environ.update({name: values[name] for name in spellings if name in values})


def _take_option(ctx: click.Context, param: click.Parameter, values: Mapping[str, str], file: str) -> None:
    spellings = [param.envvar] if isinstance(param.envvar, str) else param.envvar or []
    if param.name and (variable := next(filter(values.get, spellings), None)):
        value = _absolute(values[variable]) if isinstance(param.type, click.Path) else values[variable]
        try:
            ctx.params[param.name] = param.process_value(ctx, value.split() if param.multiple else value)
        except click.BadParameter as error:
            fail(f"{file}: {variable}: {error.message}", 2)
        ctx.set_parameter_source(param.name, ParameterSource.ENVIRONMENT)


def _take_cluster(ctx: click.Context, values: Mapping[str, str], file: str) -> None:
    try:
        kubeconfig, context, _ignored = with_kubectl_opts(
            values.get("ADDONMGR_KUBECONFIG"), values.get("ADDONMGR_CONTEXT"), values
        )
    except click.UsageError as error:
        fail(f"{file}: {error.message}", 2)
    # As the weakest of its spellings, so that each of the user's wins.
    if (paths := kubeconfig or values.get("KUBECONFIG")) and not os.environ.get("KUBECONFIG"):
        os.environ["KUBECONFIG"] = os.pathsep.join(map(_absolute, filter(None, paths.split(os.pathsep))))
    _, own_context, _ignored = with_kubectl_opts(None, ctx.params["context"])
    ctx.params["context"] = own_context or context


def _is_unset(ctx: click.Context, name: str) -> bool:
    return ctx.get_parameter_source(name) is ParameterSource.DEFAULT


def _absolute(path: str) -> str:
    """A service's working directory is the root."""
    return os.path.normpath(os.path.join("/", path))
