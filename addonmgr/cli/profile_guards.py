"""The two slips with profiles that are ruled out before anything is written or previewed."""

import shlex
import time
from dataclasses import replace

from addonmgr.cli.session import Session, walk
from addonmgr.cli.terminal import fail
from addonmgr.core.addon.profiles import in_words
from addonmgr.core.text import some
from addonmgr.engine.once import PATIENCE
from addonmgr.engine.settings import Purpose, Settings
from addonmgr.kube.client import Client
from addonmgr.kube.errors import KubeError
from addonmgr.source.directory import named_profiles
from addonmgr.store.sets import find_sets, profiles_of


def refuse_a_second_set(session: Session, client: Client, timeout: float = 0) -> None:
    """A checkout's path gives a new set, which would take any profile, in a cluster that has its own."""
    settings = session.settings
    if session.is_named or not (named := named_profiles(settings.addon_path)):
        return
    patience = timeout if settings.wait else min(timeout, PATIENCE)
    for name, profiles in _other_sets(client, settings, time.monotonic() + patience).items():
        if profiles and set(profiles) <= set(named):
            fail(
                f"set {name} in this cluster uses {in_words(profiles)}, and this directory would start "
                f"another set; check the kubeconfig, and pass --name {shlex.quote(name)}, or a new name",
                2 if settings.purpose is Purpose.DIFF else 1,
            )


def _other_sets(client: Client, settings: Settings, deadline: float) -> dict[str, tuple[str, ...]]:
    """With their profiles, unless ours exists. It waits for the server as the sync itself would."""
    while True:
        try:
            sets = find_sets(client)
            others = () if settings.me.set_name in sets else sorted(sets)
            return {name: profiles_of(client, name) for name in others}
        except KubeError as error:
            # A preview does no harm, and says itself what it cannot read.
            if settings.preview:
                return {}
            if error.permanent or time.monotonic() > deadline:
                fail(f"nothing is applied, as the sets in this cluster cannot be read: {error}")
        time.sleep(0.5)


def refuse_old_files(session: Session, client: Client) -> None:
    """A change of profile takes the files whole, so they must pass under the profiles that the set has."""
    settings = session.settings
    if settings.change_profile and not settings.me.authoritative:
        as_it_is = replace(settings, purpose=Purpose.DIFF, profiles=None, change_profile=False, wait=False)
        report = walk(as_it_is, client)
        if report.has_lower_release:
            release = report.before.release
            fail(f"the profile is not changed, as the set has release {release}; give a higher one")
        if behind := sorted({each.addon for each in report.outcomes if each.is_behind}):
            fail(
                f"the profile is not changed, as these files of {some(behind)} are not the cluster's; "
                "bring them up to date, or pass --authoritative if they are right"
            )
        # What is held, or was not reached, may be what these files lack only because they are old.
        if doubt := report.hold or next((e.message for e in report.problems if e.error and not e.file), ""):
            fail(
                f"the profile is not changed, as these files cannot be compared with the cluster's "
                f"({doubt}); mend that, or pass --authoritative if they are right"
            )
