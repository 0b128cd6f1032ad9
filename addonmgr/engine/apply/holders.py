"""Asks the cluster whether an object that exists is someone else's. This runs on a worker thread."""

from dataclasses import dataclass

from addonmgr.core.model import Json
from addonmgr.core.object import crd_copy
from addonmgr.core.object import record as records
from addonmgr.core.object.catalog import Desired
from addonmgr.core.object.crd_origin import CrdOrigin
from addonmgr.core.object.live import Live
from addonmgr.core.timestamps import seconds
from addonmgr.engine.addons import takeover
from addonmgr.engine.settings import Settings
from addonmgr.kube.errors import KubeError, Permanent
from addonmgr.kube.helm_crds import installing_chart
from addonmgr.store.store import Store


class HeldByHelm(Permanent):
    """The object belongs to a Helm release that its chart has not taken over."""


@dataclass
class Holders:
    settings: Settings
    store: Store
    want: Desired

    def respect(self, live: Live) -> None:
        """Raises if the object must not be taken."""
        is_labelled = live.set_name not in ("", self.settings.me.set_name)
        if is_labelled and self.store.inventory.held_by(live.set_name, self.want.ref, live.uid):
            error = KubeError(
                f"set {live.set_name} holds it; remove it from one of the two directories, "
                f"or pass --name {live.set_name} if this is that set's directory, moved"
            )
            # No event comes when the other set lets go, so the daemon has to keep asking.
            error.permanent, error.retry_after = not self.settings.daemon, 2.0
            raise error
        self.respect_helm(live)

    def respect_helm(self, live: Live) -> None:
        if why := takeover.why_not(self.store.client, self.want.manifest, live, self.settings.me.set_name):
            raise HeldByHelm(why)

    def leave_crd(self, crd: Json, live: Live, plural: str) -> str:
        """Why a copy from crds/ is not written over this CRD, or "". That is put on record."""
        want, inventory = self.want, self.store.inventory
        origin = self._origin(crd, live)
        if origin is None:
            reason = crd_copy.someone_elses(crd, live, self.settings.me.set_name)
        else:
            reason = crd_copy.why_not_over(want.manifest, crd, origin)
        if reason and not self.settings.preview:
            inventory.update(
                want.ref,
                lambda old: records.left(records.noted(old, want, plural), want, live, origin, reason),
            )
        return reason

    def _origin(self, crd: Json, live: Live) -> CrdOrigin | None:
        """None if it is someone else's."""
        manifest, record = self.want.manifest, self.store.inventory.get(self.want.ref)
        if live.set_name not in ("", self.settings.me.set_name):
            return None
        if record and record.uid == live.uid and (record.origin or record.fields):
            return CrdOrigin(*record.origin)
        if live.set_name:
            return CrdOrigin()
        release, writers = (manifest.chart_namespace, self.want.release), crd_copy.writers(crd)
        if live.helm_release:
            return CrdOrigin(manifest.file) if live.helm_release == release else None
        if not self.want.release or writers.keys() != {crd_copy.HELM}:
            return None
        written = seconds(writers[crd_copy.HELM])
        chart = installing_chart(self.store.client, *release, manifest.name, written)
        return CrdOrigin(manifest.file, str(chart.get("name")), str(chart.get("version"))) if chart else None
