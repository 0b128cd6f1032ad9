"""The objects that the benchmarks apply: half ConfigMaps and half Deployments, ten to a file."""

from concurrent.futures import ThreadPoolExecutor

import yaml

from tests.support.objects import MODE, config_map, deployment
from tests.support.site import Site

PER_FILE = 10
CONTAINER = {
    "args": ["--config=/etc/app/app.conf", "--port=8080"],
    "env": [{"name": "LOG_LEVEL", "value": "info"}],
    "ports": [{"name": "http", "containerPort": 8080}],
    "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}},
}


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data):
        return True


def objects(number, namespace, level="1", prefix="app", mode="Reconcile"):
    """One file's worth. Each names its mode and namespace, as kubectl reads no addonmgr.yaml."""
    common = {"namespace": namespace, "mode": mode, "annotations": {"level": level}}
    for index in range(number * PER_FILE // 2, (number + 1) * PER_FILE // 2):
        yield config_map(f"{prefix}-{index}", {"level": level, "app.conf": "key = value\n" * 10}, **common)
        yield deployment(f"{prefix}-{index}", container=CONTAINER, **common)


def text(documents):
    return yaml.dump_all(documents, Dumper=_Dumper)


def file_name(number):
    return f"group-{number // 50}/file-{number}.yaml"


def fill(site, size, level="1"):
    for number in range(size // PER_FILE):
        site.write(file_name(number), text(objects(number, site.namespace, level)))


def new_site(cluster, folder, size):
    site = Site(cluster, folder / f"addons-{size}", "default")
    site.remove("addonmgr.yaml")
    site.name = f"bench-{size}"
    fill(site, size)
    return site


def empty(site):
    """Leaves what is not the benchmark's own."""
    for kind in ("ConfigMap", "Deployment"):
        path = site.cluster.path(kind, None, site.namespace)
        mine = site.cluster.list(kind, site.namespace, labelSelector=MODE)
        with ThreadPoolExecutor(8) as pool:
            list(
                pool.map(
                    lambda each, path=path: site.cluster.request(
                        "DELETE", f"{path}/{each['metadata']['name']}"
                    ),
                    mine,
                )
            )
    # Not by label, which the first release's history lacks.
    for kind in ("Secret", "Lease"):
        for each in site.cluster.list(kind, "kube-system"):
            if (name := each["metadata"]["name"]).startswith(f"addonmgr.{site.name}."):
                site.cluster.delete(kind, name, "kube-system")


def add_strangers(cluster, count):
    """Objects of the same kinds, in the same namespace, that no set holds."""
    made = (
        each for n in range(count // PER_FILE) for each in objects(n, "default", prefix="stranger", mode=None)
    )
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(cluster.create, made))
