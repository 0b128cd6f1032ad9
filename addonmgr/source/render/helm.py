"""Runs `helm template`, of Helm 3 or 4, with or without a cluster."""

import os
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path

from addonmgr.core.model import digest
from addonmgr.source.files.helmignore import HELMIGNORE, HelmIgnore
from addonmgr.source.interface import Failed, Origin
from addonmgr.source.render import archive, program
from addonmgr.source.render.messages import helm_message, without_warnings
from addonmgr.source.render.values_schema import needs_fetching

OFFLINE_VERSION = "v1.34.0"
"""What a chart sees when there is no cluster to ask."""

_UNKNOWN_KIND = re.compile(r"resource mapping not found|no matches for kind")
_CLUSTER_TROUBLE = re.compile(
    r"(?i)cluster unreachable|connection refused|timeout|forbidden|unauthorized|server"
)
_INVALID_VALUE = re.compile(r"(?m)^- (?:at '|(?!at ))(?:\S*[/.])??([^\s/.']*?)(?:[/.]\d+)?'?: ")
_LOOKUP = re.compile(rb"\blookup\s+[\"$.(`\\]")
_ACTION = re.compile(rb'\{\{(?:"(?:[^"\\\n]|\\.)*+"|`[^`]*+`|[^}"`]++|["`]|\}(?!\}))*+\}{0,2}')
"""From `{{` to the `}}` that stands in no string."""
_ASKING_FOR_THE_VERSION = threading.Lock()
# What helm, or a kubeconfig's credential plugin, needs in order to reach the server.
_TO_CONNECT = ("HOME", "PATH", "KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT")
_PROXIES = ("HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY", "https_proxy", "http_proxy", "no_proxy")


@dataclass(frozen=True)
class Chart:
    """All that a rendering depends on, besides the cluster."""

    origin: Origin
    release: str
    namespace: str
    inputs: str
    """A digest of the rest. The values may be secret, so key it before publishing it."""
    files: Mapping[str, bytes] = field(repr=False, compare=False)
    values: bytes = field(repr=False, compare=False)
    version: str = ""
    is_packed: bool = False
    decrypted: frozenset[str] = frozenset()
    """Those of its files that were encrypted."""
    former_inputs: Callable[[], str] = field(default=str, repr=False, compare=False)
    """Reads the directory, for the digest that `inputs` had while the files that Helm ignores counted."""

    def mentions(self, pattern: re.Pattern[bytes]) -> bool:
        """In the values, or in any file of the chart or a subchart."""
        return any(map(pattern.search, (self.values, *(data for _, data in archive.all_files(self.files)))))

    def uses(self, pattern: re.Pattern[bytes]) -> bool:
        """In the values, or between `{{` and `}}` in any file, since `tpl` can make a template of each."""
        return any(map(pattern.search, self._actions))

    @cached_property
    def _actions(self) -> list[bytes]:
        found = (b"\n".join(_ACTION.findall(data)) for _, data in archive.all_files(self.files))
        return [self.values, *filter(None, found)]

    @property
    def versions(self) -> str:
        """For `Rendering.versions`."""
        files = sorted(archive.all_files(self.files))
        return digest(b"\0".join(data for name, data in files if name.endswith("Chart.yaml")))

    @cached_property
    def asks_the_cluster(self) -> bool:
        return self.looks_up or self.uses(re.compile(b"APIVersions"))

    @cached_property
    def looks_up(self) -> bool:
        return self.uses(_LOOKUP)

    @property
    def templates(self) -> dict[str, bytes]:
        """The files that objects come from, and that a copy could have left empty. An archive is whole."""
        if self.is_packed:
            return {}
        return {name: data for name, data in self.files.items() if re.search("(^|/)(templates|crds)/", name)}


@dataclass(frozen=True, slots=True)
class Cluster:
    version: str
    """As the server states it, such as v1.34.3."""
    apis: Sequence[str] = ()
    """Both `apps/v1` and `apps/v1/Deployment`."""
    kubeconfig: Sequence[str] | None = None
    """The files, or none for a pod's service account. With None, helm does not connect."""
    context: str = ""

    def serves(self, group: str, kind: str) -> bool:
        return any(api.startswith(f"{group}/") and api.endswith(f"/{kind}") for api in self.apis)


class KindsMissing(Failed):
    """The chart uses `lookup` and a kind that is not served yet. Helm 4 needs that CRD first."""


def template(
    chart: Chart, cluster: Cluster | None = None, *, upgrade: bool = False, revision: int = 1
) -> bytes:
    """The rendering, with crds/ and all hooks. Raises Failed."""
    files = archive.without(chart.files, needs_fetching)
    chart = replace(chart, files=_with_revision(files, revision, chart.is_packed) if revision > 1 else files)
    cluster = cluster or Cluster(OFFLINE_VERSION)
    arguments = ["template", "--include-crds", f"--namespace={chart.namespace}", "--values=-"]
    arguments += ["--is-upgrade"] * upgrade
    told = [f"--kube-version={cluster.version}", *(f"--api-versions={api}" for api in cluster.apis)]
    if cluster.kubeconfig is None:
        return _run(chart, [*arguments, *told], {})

    env = program.inherited(*_TO_CONNECT, *_PROXIES)
    env["KUBECONFIG"] = os.pathsep.join(map(os.path.abspath, cluster.kubeconfig)) or os.devnull
    connected = [*arguments, "--dry-run=server", f"--kube-context={cluster.context}"]
    with _ASKING_FOR_THE_VERSION:
        is_helm_3 = _is_helm_3(path := program.find("helm"), os.stat(path).st_mtime_ns)
    # Only while it validates does helm take the APIs from the server alone, and add none of its own.
    validating = ["--take-ownership", "--disable-openapi-validation", *["--validate"] * is_helm_3]
    try:
        return _run(chart, [*connected, *validating], env)
    except KindsMissing as error:
        if is_helm_3:
            return _run(chart, [*connected, *told], env)
        if chart.looks_up:
            remedy = "add that CRD, or turn the object off by a value, as `exclude` comes too late for this"
            raise KindsMissing(f"{error}; {remedy}", retry=True) from None
        return _run(chart, [*arguments, *told], {})


def _with_revision(files: dict[str, bytes], revision: int, is_packed: bool) -> dict[str, bytes]:
    """Adds a template that prints nothing, as `helm template` has no option for the revision.

    All templates share one `.Release`, and helm runs the deepest first. A dry run of `helm upgrade` can
    count too, but it leaves out crds/, and needs a cluster that serves every kind.
    """
    depth = max(name.count("/") for name, _ in archive.all_files(files))
    name = f"templates/{'0/' * depth}addonmgr-revision"
    if not is_packed and HelmIgnore.parse(files.get(HELMIGNORE, b"")).ignores(name):
        # The files that it names are left out already.
        files = {other: data for other, data in files.items() if other != HELMIGNORE}
    return files | {name: f'{{{{ $_ := set .Release "Revision" {revision} }}}}'.encode()}


def _run(chart: Chart, arguments: list[str], env: dict[str, str]) -> bytes:
    sensitive = chart.origin.sensitive
    # helm applies .helmignore to a folder, and never to an archive.
    if chart.is_packed:
        files = {"chart": archive.pack(chart.files)}
    else:
        files = {f"chart/{name}": data for name, data in chart.files.items()}
    with program.private_copy(files, sensitive=sensitive) as folder:
        homes = dict.fromkeys(("HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"), str(folder / "helm"))
        homes["KUBECACHEDIR"] = str(folder / "kube")
        command = [*arguments, "--", chart.release, "./chart"]
        # Helm 4 drops a last line that has no newline, if its length is a multiple of 4,096.
        values = chart.values + b"\n"
        try:
            return program.run("helm", command, folder, {"KUBECONFIG": os.devnull} | homes | env, values)
        except program.Exited as error:
            said = without_warnings(error.said)
            message = f"helm failed: {helm_message(said, chart.files, chart.values, chart.decrypted)}"
            if env and _UNKNOWN_KIND.search(said):
                raise KindsMissing(message, retry=True) from None
            failed = Failed(message, retry=bool(env and (_CLUSTER_TROUBLE.search(said) or chart.looks_up)))
            if "specifications of the schema" in said:
                failed.invalid_values = _INVALID_VALUE.findall(said)
            raise failed from None


@lru_cache(maxsize=4)
def _is_helm_3(path: str, modified: int) -> bool:
    """The arguments tell one installation from another."""
    return program.run("helm", ["version", "--short"], Path("/"), {}).startswith((b"v3", b"3"))
