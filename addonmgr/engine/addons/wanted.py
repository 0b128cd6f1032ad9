"""The wanted manifests by identity. They are the enforced ones, except where a rollback holds."""

from collections.abc import Collection
from dataclasses import dataclass

from addonmgr.core.model import Manifest, Ref
from addonmgr.core.object.catalog import Catalog


@dataclass
class WantedCatalog:
    enforced: Catalog
    set_aside: Catalog
    """The wanted manifests of the addons that are rolled back."""
    rolled_back: Collection[str] = ()

    def __contains__(self, ref: Ref) -> bool:
        return bool(self.claims(ref))

    def claims(self, ref: Ref) -> tuple[Manifest, ...]:
        claims = self.enforced.claims(ref)
        if not self.rolled_back:
            return claims
        return (*(each for each in claims if each.addon not in self.rolled_back), *self.set_aside.claims(ref))
