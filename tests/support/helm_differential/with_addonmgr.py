"""Takes a step with the installed command."""

import shutil
from dataclasses import replace

from tests.support.helm_differential.story import RELEASE, Verb
from tests.support.site import Site, addonmgr


class WithAddonmgr:
    agent = "addonmgr"

    def __init__(self, cluster, folder, namespace):
        self.namespace, self._site = namespace, Site(cluster, folder, namespace)
        self._revisions = []

    def take(self, step):
        revision = None
        if step.verb is Verb.REMOVE:
            shutil.rmtree(self._site.path / RELEASE)
            done = self._without_files("remove", "--yes")
        elif step.verb is Verb.ROLLBACK:
            done = self._without_files("rollback", "--to", self._revisions[step.to])
        else:
            done = self._sync(step.edition)
            revision = next((addon["revision"] for addon in done.json["addons"]), None)
            said = [each["message"] for each in (*done.json["problems"], *done.json["addons"])]
            done = replace(done, out="\n".join([*said, ""]))
        self._revisions.append(revision)
        return done

    def _sync(self, edition):
        folder = self._site.path / RELEASE
        chart, values = edition.write(folder, self.namespace)
        self._site.settings(RELEASE, helm={"chart": chart, "valuesFiles": values})
        return self._site.sync("--timeout", "60s", code=None)

    def _without_files(self, command, *args):
        place = "--kubeconfig", self._site.kubeconfig, "--name", self._site.name
        return addonmgr(command, RELEASE, *args, *place, "--timeout", "60s", code=None)
