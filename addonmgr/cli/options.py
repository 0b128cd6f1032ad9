"""Options that several commands share."""

import os
import re
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import click

from addonmgr.cli.service import with_service_settings
from addonmgr.cli.terminal import fail
from addonmgr.core.duration import parse_duration
from addonmgr.core.text import some

if TYPE_CHECKING:
    from addonmgr.kube.client import Client

Command = TypeVar("Command", bound=Callable[..., Any])


class Duration(click.ParamType[float]):
    name = "duration"

    def __init__(self, minimum: float = 0) -> None:
        self.minimum = minimum

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            return parse_duration(value, self.minimum)
        except ValueError as error:
            self.fail(str(error), param, ctx)


DURATION = Duration()


def option(*names: str, also: str | None = None, **settings: Any) -> Callable[[Command], Command]:
    """An option with its ADDONMGR_* variable. `also` is kube-addon-manager's name for that."""
    flag = next(name for name in names if name.startswith("--")).partition("/")[0]
    variable = "ADDONMGR_" + flag[2:].upper().replace("-", "_")
    return click.option(*names, envvar=[variable, also] if also else variable, show_envvar=True, **settings)


def group(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for each in reversed(options):
            command = each(command)
        return command

    return decorate


def _check_name(_ctx: click.Context, _param: click.Parameter, name: str | None) -> str | None:
    if name is not None and not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,38}[a-z0-9])?", name):
        raise click.BadParameter(f"{name!r} must be 1 to 40 lower-case letters, digits and inner hyphens")
    return name


def _check_path(_ctx: click.Context, _param: click.Parameter, path: str | None) -> str | None:
    if path == "":
        # An unset shell variable would otherwise mean the working directory, or another cluster.
        raise click.BadParameter("the path is empty")
    return path and os.path.abspath(path)


def _split_profiles(
    _ctx: click.Context, _param: click.Parameter, given: Sequence[str]
) -> tuple[str, ...] | None:
    """An empty value states that there is none. It differs from no option, which leaves that to the set."""
    from addonmgr.core.model import PROFILE_NAME

    names = tuple(filter(None, (name.strip() for each in given for name in each.split(","))))
    for name in names:
        if not re.fullmatch(PROFILE_NAME, name):
            raise click.BadParameter(f"{name!r} is no profile's name: give names with commas, as in prod,gpu")
        if names.count(name) > 1:
            raise click.BadParameter(f"{name} is given twice")
    return names if given else None


def _check_version(_ctx: click.Context, _param: click.Parameter, value: str | None) -> str | None:
    found = re.fullmatch(r"v?1\.([1-9][0-9]{1,2})(\.[0-9]{1,3}([-+][-+.0-9A-Za-z]+)?)?", value or "")
    if value is not None and not (found and int(found[1]) >= 29):
        raise click.BadParameter(f"{value!r} is not a version of Kubernetes from 1.29 on, such as 1.34")
    return found and f"v1.{found[1]}{found[2] or '.0'}"


kube_version_option = option(
    "--kube-version",
    metavar="VERSION",
    callback=_check_version,
    help="The Kubernetes that charts see with no cluster. By default 1.34.",
)

cluster_options = group(
    option(
        "--kubeconfig",
        type=click.Path(readable=False),
        callback=_check_path,
        help="Else KUBECONFIG, then ~/.kube/config, then the pod's service account.",
    ),
    option("--context", help="The kubeconfig context to use."),
)

directory_options = group(
    with_service_settings,
    option(
        "--addon-path",
        also="ADDON_PATH",
        type=click.Path(file_okay=False, readable=False),
        callback=_check_path,
        default="/etc/kubernetes/addons",
        show_default=True,
        help="The directory of manifests.",
    ),
    option(
        "--admission-path",
        type=click.Path(file_okay=False, readable=False),
        callback=_check_path,
        default="/etc/kubernetes/admission-controls",
        show_default=True,
        help="If it exists, a directory that is applied first and never pruned.",
    ),
    option(
        "--vars-file",
        type=click.Path(dir_okay=False, readable=False),
        callback=_check_path,
        help="A YAML mapping of this cluster's variables, for folders with `substitute: true`.",
    ),
    option(
        "--profile",
        "profiles",
        metavar="NAMES",
        multiple=True,
        callback=_split_profiles,
        help="The profiles to use, as in prod,gpu. A later one wins. With a cluster, by default the set's.",
    ),
)

set_options = group(
    directory_options,
    cluster_options,
    option("--name", callback=_check_name, help="The set's name. By default it comes from the path."),
    option(
        "--node-name", default=lambda: os.uname().nodename, help="This node's name. By default the host name."
    ),
    option("--allow-empty", is_flag=True, help="Prune even if the directory holds no addons."),
    option(
        "--max-prune",
        type=click.IntRange(min=0),
        metavar="N",
        help="Hold a prune of more objects than this. 0 is no limit. By default, that of the set's daemons.",
    ),
    option(
        "--authoritative",
        is_flag=True,
        help="This directory is right: write and prune whatever other nodes have synced.",
    ),
)

delivery_options = group(
    option(
        "--release",
        type=click.IntRange(min=0),
        metavar="N",
        help="A pipeline's build number, in place of the `release` key. A lower one changes nothing.",
    ),
    click.option("--change-profile", is_flag=True, help="Make those of --profile the set's profiles."),
)

sandbox_option = option(
    "--sandbox", is_flag=True, help="Use a throwaway control plane on loopback, and no kubeconfig."
)

output_option = option(
    "-o", "--output", type=click.Choice(["text", "json"]), default="text", help="The format of the result."
)


def connect(kubeconfig: str | None, context: str | None) -> "Client":
    """Raises KubeError if there is no usable kubeconfig."""
    from addonmgr.cli.addon_manager_env import with_kubectl_opts
    from addonmgr.kube.client import Client
    from addonmgr.kube.kubeconfig import Kubeconfig

    kubeconfig, context, _ignored = with_kubectl_opts(kubeconfig, context)
    return Client(Kubeconfig.find(kubeconfig, context))


def as_addon_name(argument: str) -> str:
    """A shell's completion leaves a slash after a folder."""
    if not (name := argument.removeprefix("./").rstrip("/")):
        raise click.BadParameter("it is empty", param_hint="ADDON")
    return name


def no_such_addon(name: str, known: Collection[str], where: object) -> str:
    return f"there is no addon {name!r} in {where}: it has {some(sorted(known), 20) or 'none'}"


def addon_named(argument: str, known: Collection[str], where: str) -> str:
    """One that is not known is bad usage."""
    name = as_addon_name(argument)
    if name not in known:
        fail(no_such_addon(name, known, where), 2)
    return name
