"""The simplest source: one file of manifests."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from addonmgr.source.interface import Origin, Parsed
from addonmgr.source.manifests import parse_file
from addonmgr.source.yaml.encrypted import sops_format


@dataclass(frozen=True, slots=True)
class PlainFile:
    origin: Origin
    data: bytes
    names: frozenset[str] = frozenset()

    @property
    def encrypted(self) -> Mapping[str, bytes]:
        file = self.origin.file
        return {file: self.data} if not file.lower().endswith(".txt") and sops_format(self.data, file) else {}

    def holding(self, files: Mapping[str, bytes]) -> "PlainFile":
        return replace(self, data=files[self.origin.file])

    def load(self) -> Parsed:
        file, scope, admission = self.origin.file, self.origin.scope, self.origin.admission
        if not self.encrypted:
            return parse_file(self.data, file, scope, admission=admission)
        from addonmgr.source.render.sops import plaintext

        parsed = parse_file(plaintext(self.data, file), file, scope, admission=admission, sensitive=True)
        # sops has checked that the file is whole.
        return replace(parsed, file=replace(parsed.file, may_be_cut=False))
