"""What a chart is told of the cluster, and what Helm itself has left there."""

from contextlib import suppress

from addonmgr.kube.client import METADATA_LIST, Client
from addonmgr.kube.discovery import Served
from addonmgr.kube.errors import Refused
from addonmgr.kube.resource import SECRETS
from addonmgr.source.render.helm import Chart, Cluster


def describe(client: Client, served: Served) -> Cluster:
    resources = [each for versions in served.kinds.values() for each in versions.values()]
    apis = {api for each in resources for api in (each.api_version, f"{each.api_version}/{each.kind}")}
    kubeconfig = client.kubeconfig
    return Cluster(
        client.get("/version")["gitVersion"], sorted(apis), kubeconfig.paths, kubeconfig.context or ""
    )


def has_helm_record(client: Client, chart: Chart) -> bool:
    query = {"labelSelector": f"owner=helm,name={chart.release},status notin (superseded,uninstalled)"}
    with suppress(Refused):
        return any(client.items(SECRETS.path(chart.namespace), query, accept=METADATA_LIST))
    return False
