"""Where `status` looks: at the files and the cluster, at the cluster alone, or at the Addon objects."""

from contextlib import suppress
from dataclasses import replace
from enum import StrEnum
from typing import NamedTuple

from addonmgr.cli import status_published
from addonmgr.cli.profile_guards import refuse_a_second_set
from addonmgr.cli.session import (
    Denied,
    Session,
    choose_set,
    connect,
    connect_without_files,
    lacks_files,
    walk,
)
from addonmgr.core.addon.commands import rollback_words
from addonmgr.core.addon.history import since
from addonmgr.core.addon.version import version_that_runs
from addonmgr.core.model import Problem
from addonmgr.engine.report.run import Report
from addonmgr.engine.settings import Settings
from addonmgr.kube.client import Client
from addonmgr.kube.errors import KubeError
from addonmgr.store import history, leader
from addonmgr.store.documents import Documents


class StatusSource(StrEnum):
    DIRECTORY = "directory"
    CLUSTER = "cluster"
    ADDON_OBJECTS = "addon-objects"


class StatusResult(NamedTuple):
    source: StatusSource
    settings: Settings
    client: Client
    report: Report
    lease: leader.Lease | None = None


def look(session: Session, *, json: bool) -> StatusResult:
    if not lacks_files(session):
        refuse_a_second_set(session, client := connect(session, json=json))
        found = _walk(StatusSource.DIRECTORY, session.settings, client)
        is_denied = not found.report.complete and status_published.is_denied(found.client)
        return _instead(session, found) if is_denied else found
    try:
        return _walk(StatusSource.CLUSTER, *connect_without_files(session, json=json))
    except Denied as denial:
        if not (sets := status_published.by_set(client := denial.client)):
            raise
    settings = choose_set(session, client, sets, json=json)
    name = settings.me.set_name
    return StatusResult(
        StatusSource.ADDON_OBJECTS, settings, client, status_published.report_of(name, sets[name])
    )


def _instead(session: Session, found: StatusResult) -> StatusResult:
    """A checkout's path gives another name than the nodes' does."""
    sets, me = status_published.by_set(found.client), found.settings.me
    name = min(sets) if len(sets) == 1 and not session.is_named else me.set_name
    if name not in sets:
        return found
    settings = replace(found.settings, me=replace(me, set_name=name))
    report = status_published.report_of(name, sets[name], found.report)
    return StatusResult(StatusSource.ADDON_OBJECTS, settings, found.client, report)


def _walk(source: StatusSource, settings: Settings, client: Client) -> StatusResult:
    report, lease, set_name = walk(settings, client), None, settings.me.set_name
    if report.complete:
        others = [(each.addon, image) for each in report.outcomes for image in each.other_images]
        report.addons = [
            e._replace(version=version_that_runs(e.version, (image for of, image in others if of == e.name)))
            for e in report.addons
        ]
        with suppress(KubeError):
            lease = leader.read(client, set_name)
        with suppress(KubeError):
            entries = history.read(Documents(client, set_name)) or {}
            report.addons = [
                e._replace(since=since(entries.get(e.name, []), e.revision)) for e in report.addons
            ]
        # The engine tells only of the rollbacks that would still hold after a sync of these files.
        report.problems += (
            Problem(name, 0, rollback_words(name, addon))
            for name, addon in report.before.addons.items()
            if addon.rollback and not report.after.addon(report.after.name_now(name)).rollback
        )
    return StatusResult(source, settings, client, report, lease)
