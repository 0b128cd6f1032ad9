"""Where the content of a CRD came from."""

from typing import NamedTuple

from addonmgr.core.model import Manifest


class CrdOrigin(NamedTuple):
    file: str = ""
    chart: str = ""
    version: str = ""
    """The chart's, if it came from crds/."""

    @classmethod
    def of(cls, manifest: Manifest) -> "CrdOrigin":
        return cls(manifest.file, manifest.template.partition("/")[0], manifest.chart_version)
