"""The addons of the incident tests. Each object has its edition's number, which tells who wrote what."""

import json
from typing import NamedTuple

from tests.simulation.fleet import Spec, settings
from tests.support.objects import config_map, crd, deployment, obj

VERSION = "app.kubernetes.io/version"
CHART = "web"
"""This addon is a chart, and the others are plain."""
FAIL_AFTER = 30
ON_FAILURE = {"onFailure": "rollback", "failAfter": f"{FAIL_AFTER}s"}
FOUNDATIONS = ("claim", "namespace", "crd")
BAD_IMAGES = ("crash", "pull", "oom", "unready")


class Edition(NamedTuple):
    """One addon's files."""

    addon: str
    number: int = 1
    flaw: str = ""
    """`refused`, `refused late`, `hook`, or the name of an image in controllers.py."""
    extras: tuple[str, ...] = ()
    """More objects: those of FOUNDATIONS, and a ConfigMap for any other word."""
    folder: str = ""
    stored_version: str = "v1"
    """Of its CRD."""

    @property
    def image(self):
        return f"{self.flaw if self.flaw in (*BAD_IMAGES, 'slow') else 'app'}:{self.number}"

    @property
    def names(self):
        extras = (
            f"widgets.{self.addon}.example.com" if e == "crd" else f"{self.addon}-{e}" for e in self.extras
        )
        return [f"{self.addon}-config", f"{self.addon}-pods", *extras]

    def objects(self):
        config, pods, *others = self.names
        common = {"mode": "Reconcile", "labels": {VERSION: str(self.number)}}
        prunable = common | {"annotations": {"addonmgr/prune": "true"}}
        spec = Spec(
            self.number, is_refused=self.flaw == "refused", is_refused_late=self.flaw == "refused late"
        )
        yield config_map(config, spec.data, **common)
        yield deployment(pods, self.image, {"replicas": 3}, **common)
        for extra, name in zip(self.extras, others, strict=True):
            if extra == "crd":
                definition = crd(name.partition(".")[2], **prunable)
                definition["spec"]["versions"][0]["name"] = self.stored_version
                yield definition
            elif extra in FOUNDATIONS:
                yield obj(
                    "v1", "Namespace" if extra == "namespace" else "PersistentVolumeClaim", name, **prunable
                )
            else:
                yield config_map(name, Spec(self.number).data, **common)

    def files(self, events="pre-install,pre-upgrade", **keys):
        folder, text = self.folder or self.addon, "".join(json.dumps(each) + "\n" for each in self.objects())
        if self.addon != CHART:
            return {f"{folder}/addonmgr.yaml": settings(**keys), f"{folder}/all.yaml": text}
        return {
            f"{folder}/addonmgr.yaml": settings(helm={"chart": "chart"}, **keys),
            f"{folder}/chart/Chart.yaml": json.dumps({"name": CHART, "version": str(self.number)}),
            f"{folder}/chart/values.yaml": json.dumps({"value": "1", "events": events}),
            f"{folder}/chart/templates/all.yaml": text,
        }
