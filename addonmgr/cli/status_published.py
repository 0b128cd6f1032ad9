"""`status` for a user who may not read Secrets: what the leader has put in the Addon objects."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

from addonmgr.core.addon.status import AddonStatus
from addonmgr.core.model import Problem
from addonmgr.daemon.addon_crd import ADDONS
from addonmgr.daemon.addon_object import set_of, status_of
from addonmgr.engine.report.run import Report
from addonmgr.kube.client import Client
from addonmgr.kube.errors import KubeError, Refused
from addonmgr.store.sets import find_sets


def is_denied(client: Client) -> bool:
    try:
        find_sets(client)
    except KubeError as error:
        return isinstance(error, Refused) and error.lacks_rights
    return False


def by_set(client: Client) -> dict[str, list[AddonStatus]]:
    """Empty if there are none, or they cannot be read either."""
    found = defaultdict(list)
    with suppress(KubeError):
        for obj in list(client.items(ADDONS.path())):
            if (name := set_of(obj)) not in ("", "?"):
                found[name].append(status_of(obj))
    return dict(found)


def report_of(set_name: str, addons: list[AddonStatus], unread: Report | None = None) -> Report:
    """`unread` has the addons of this directory, and the errors in its files."""
    report = unread or Report(complete=False)
    source = (
        "you may not read the Secrets in kube-system, so this is what the Addon objects "
        f"of set {set_name} say; they stay as they were while no daemon runs"
    )
    known = {each.name: each for each in (*report.addons, *addons)}
    problems = [Problem("", 0, source, error=False), *(each for each in report.problems if each.file)]
    return replace(report, addons=[known[name] for name in sorted(known)], problems=problems)
