"""Charts of the tests' own making, and the real Helm to install them with."""

import subprocess

import yaml

from tests.source.samples import chart, write


def put_chart(site, files, folder="app", *, name="demo", version="1.0.0", release=None, values=None, **keys):
    """`files` are text or objects. Names without a folder are templates. Returns the chart's folder."""
    helm = {"chart": "chart", "releaseName": release, "values": values}
    settings = yaml.safe_dump({"helm": {key: each for key, each in helm.items() if each}} | keys)
    texts = {key: each if isinstance(each, str) else yaml.safe_dump(each) for key, each in files.items()}
    write(site.path, chart(texts, settings, folder))
    site.write(f"{folder}/chart/Chart.yaml", {"apiVersion": "v2", "name": name, "version": version})
    return site.path / folder / "chart"


def helm(site, *args):
    command = ["helm", "--kubeconfig", site.kubeconfig, "-n", site.namespace, *args]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def delete_record(site, release):
    site.kubectl("delete", "secret", "-l", f"owner=helm,name={release}")
