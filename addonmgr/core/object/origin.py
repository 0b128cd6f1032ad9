"""Where the content of a CRD came from."""

from typing import NamedTuple

from addonmgr.core.model import Manifest


class Origin(NamedTuple):
    file: str = ""
    chart: str = ""
    version: str = ""
    """The chart's, if it came from crds/."""

    @classmethod
    def of(cls, manifest: Manifest) -> "Origin":
        return cls(manifest.file, manifest.template.partition("/")[0], manifest.chart_version)
