"""From a command's options to the engine's settings and a way to the cluster."""

import math
import shlex
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from addonmgr.cli.addon_manager_env import prune_list, with_kubectl_opts
from addonmgr.cli.progress import progress
from addonmgr.cli.terminal import fail, say
from addonmgr.core.identity import Identity, set_name_for
from addonmgr.core.text import some
from addonmgr.engine.once import converge
from addonmgr.engine.report.run import Report
from addonmgr.engine.settings import Purpose, Settings
from addonmgr.kube.client import Client
from addonmgr.kube.errors import KubeError, Refused
from addonmgr.kube.kubeconfig import Kubeconfig
from addonmgr.store.sets import find_sets

if TYPE_CHECKING:
    from addonmgr.sandbox.plane import Sandbox


@dataclass(frozen=True)
class Session:
    settings: Settings
    kubeconfig: Kubeconfig
    notices: Sequence[str] = ()
    hints: Sequence[str] = ()
    """Lines to paste from, which a log's quoting would spoil."""
    is_named: bool = False
    """The set's name was given, and does not just come from the path."""


@contextmanager
def open_session(
    purpose: Purpose,
    *,
    addon_path: str,
    admission_path: str,
    kubeconfig: str | None,
    context: str | None,
    name: str | None,
    node_name: str,
    authoritative: bool,
    vars_file: str | None = None,
    sandbox: bool = False,
    **more: Any,
) -> Iterator[Session]:
    if not node_name.strip():
        raise click.BadParameter("it is empty", param_hint="--node-name")
    settings = Settings(
        purpose,
        Identity(name or set_name_for(addon_path), node_name, authoritative),
        Path(addon_path),
        Path(admission_path),
        prune_override=prune_list("KUBECTL_PRUNE_WHITELIST_OVERRIDE"),
        prune_extra=prune_list("KUBECTL_EXTRA_PRUNE_WHITELIST"),
        vars_file=Path(vars_file) if vars_file else None,
        **more,
    )
    if settings.change_profile and (
        settings.only or _source_of("profiles") is not ParameterSource.COMMANDLINE
    ):
        raise click.UsageError("--change-profile is for the whole set: give it --profile, and no ADDON")
    if not sandbox:
        kubeconfig, context, ignored = with_kubectl_opts(kubeconfig, context)
        notices = [f"ignored in KUBECTL_OPTS: {' '.join(ignored)}"] if ignored else []
        yield Session(settings, Kubeconfig.find(kubeconfig, context), notices, is_named=bool(name))
        return

    from addonmgr.sandbox.programs import renderers_folder

    with open_sandbox() as plane:
        first = shlex.quote(f"{plane.kubectl.parent}:{Path(sys.argv[0]).absolute().parent}")
        hints = [
            "This sandbox ends with the command. Look around from another terminal:",
            f"  {plane.kubectl_command} get all -A",
            "or point that terminal's kubectl and addonmgr at it:",
            f"  export KUBECONFIG={shlex.quote(str(plane.kubeconfig))} "
            f"ADDON_PATH={shlex.quote(addon_path)} \\",
            f"    PATH={first}:$PATH:{shlex.quote(str(renderers_folder()))}",
        ]
        yield Session(settings, Kubeconfig((str(plane.kubeconfig),)), hints=hints)


@contextmanager
def open_sandbox(version: str = "", *, controllers: bool = True) -> Iterator["Sandbox"]:
    from addonmgr.sandbox.plane import DEFAULT_VERSION, Sandbox, SandboxError
    from addonmgr.source.render import program

    program.fetch = _fetch_renderers
    with ExitStack() as stack:
        try:
            plane = stack.enter_context(Sandbox(version or DEFAULT_VERSION, controllers))
        except SandboxError as error:
            fail(error)
        yield plane


def _source_of(option: str) -> ParameterSource | None:
    return click.get_current_context().get_parameter_source(option)


def _fetch_renderers() -> Path:
    from addonmgr.sandbox.errors import SandboxError
    from addonmgr.sandbox.programs import fetch_renderers
    from addonmgr.source.interface import Failed

    try:
        return fetch_renderers()
    except SandboxError as error:
        raise Failed(" ".join(str(error).split()), retry=True) from None


def _client(session: Session, error_code: int) -> Client:
    try:
        return Client(session.kubeconfig)
    except KubeError as error:
        fail(error, error_code)


def _greet(session: Session, heading: str, *, json: bool) -> None:
    """With `json`, standard output is left for the result."""
    say(heading, stderr=json or session.settings.purpose is Purpose.DIFF)
    for notice in session.notices:
        say(f"note: {notice}", stderr=True)
    for hint in session.hints:
        say(hint, stderr=True)


def connect(session: Session, *, json: bool, error_code: int = 1) -> Client:
    """Says where to."""
    settings, client = session.settings, _client(session, error_code)
    _greet(
        session,
        f"server {client.server}, directory {settings.addon_path}, set {settings.me.set_name}",
        json=json,
    )
    return client


def lacks_files(session: Session) -> bool:
    """Whether to go by the cluster alone. Says so if the user may have expected otherwise."""
    path = session.settings.addon_path
    try:
        if any(path.iterdir()) or session.settings.allow_empty:
            return False
        why = "is empty"
    except FileNotFoundError:
        if _source_of("addon_path") is ParameterSource.DEFAULT:
            return True
        why = "does not exist"
    except OSError as error:
        why = f"cannot be read ({error.strerror})"
    say(f"note: the directory {path} {why}, so this is only what the cluster has stored", stderr=True)
    return True


class Denied(click.ClickException):
    """This user may not read the Secrets in which the sets are stored."""

    def __init__(self, client: Client, error: Refused) -> None:
        super().__init__(_unreadable(client, error))
        self.client = client

    def show(self, file: object = None) -> None:
        say(f"error: {self.message}", "red", stderr=True)


def _unreadable(client: Client, error: KubeError) -> str:
    return f"the sets of {client.server} cannot be read from its Secrets in kube-system: {error}"


def connect_without_files(
    session: Session, *, json: bool, needs_revisions: bool = False
) -> tuple[Settings, Client]:
    """For the set that is named, else that of the path, else the cluster's only one."""
    client = _client(session, 1)
    try:
        sets = find_sets(client)
    except KubeError as error:
        if isinstance(error, Refused) and error.lacks_rights:
            raise Denied(client, error) from None
        fail(_unreadable(client, error))
    settings = choose_set(session, client, sets, json=json)
    if needs_revisions and not sets[name := settings.me.set_name]:
        fail(f"set {name} has no stored revisions yet; upgrade addonmgr on its nodes first")
    return settings, client


def choose_set(session: Session, client: Client, sets: Collection[str], *, json: bool) -> Settings:
    """Says which."""
    settings, name = session.settings, session.settings.me.set_name
    if name not in sets and (session.is_named or len(sets) != 1):
        has = f"it has {some(sorted(sets), 20)}; choose one with --name" if sets else "it has none"
        fail(f"there is no set {name} in {client.server}: {has}", 2 if sets else 1)
    only = "" if name in sets else ", the only one in this cluster"
    name = name if name in sets else min(sets)
    _greet(session, f"server {client.server}, set {name}{only}", json=json)
    return replace(settings, me=replace(settings.me, set_name=name), has_files=False)


def walk(settings: Settings, client: Client, timeout: float = math.inf) -> Report:
    try:
        with progress() as shown:
            return converge(settings, client, timeout, shown.watch, tell=shown.tell)
    except KeyboardInterrupt:
        fail("interrupted; it is safe to run this again", 130)
