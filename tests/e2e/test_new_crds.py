"""A new CRD is awaited in discovery, and a chart that could tell is rendered once, after it."""

import json
import os

import pytest

from tests.e2e.test_unread import FORBIDDEN
from tests.source.samples import manifest
from tests.support.cluster import eventually
from tests.support.helm import put_chart
from tests.support.objects import crd, obj, widget
from tests.support.proxy import PASS, status

pytestmark = pytest.mark.usefixtures("programs")


def test_a_chart_is_rendered_once_and_sees_its_crds(site, group, programs, tmp_path):
    log, spy = tmp_path / "calls", tmp_path / "bin/helm"
    spy.parent.mkdir()
    spy.write_text(f'#!/bin/sh\necho "$1" >> "{log}"\nexec "{programs}/helm" "$@"\n')
    spy.chmod(0o755)
    site.env = {"PATH": f"{spy.parent}:{os.environ['PATH']}"}
    asks = (
        f'{{{{ if .Capabilities.APIVersions.Has "{group}/v1/Widget" }}}}\n{manifest("seen")}\n{{{{ end }}}}'
    )
    put_chart(site, {"crds/widgets.yaml": crd(group), "seen.yaml": asks, "a.yaml": manifest("a")})
    put_chart(site, {"b.yaml": manifest("b")}, "other", release="other")

    assert site.command("diff", code=1) and not site.cluster.get(
        "CustomResourceDefinition", f"widgets.{group}"
    )
    log.unlink()
    assert site.sync().actions.keys() == {f"widgets.{group}", "seen", "a", "b"}
    assert sorted(log.read_text().split()) == ["template", "template", "version"]


def test_a_crd_whose_kind_is_taken_fails_although_that_kind_is_served(site, group):
    site.write("first.yaml", crd(group), widget(group))
    site.sync()
    second = crd(group)
    second["metadata"]["name"], second["spec"]["names"]["plural"] = f"others.{group}", "others"
    site.write("second.yaml", second)
    found = site.sync(code=1).objects[f"others.{group}"]
    assert found["state"] == "failed" and "does not accept it" in found["message"]


@pytest.mark.parametrize("may_list_crds", [True, False])
def test_an_upgrade_drops_nothing_that_a_starting_server_has_yet_to_list(
    site, proxy, group, kubernetes_version, may_list_crds
):
    version = "v2beta1" if kubernetes_version == "1.29" else "v2"
    accept = f"application/json;g=apidiscovery.k8s.io;v={version};as=APIGroupDiscoveryList"
    proxy.headers = {"Authorization": f"Bearer {site.cluster.token}"}
    site.cluster.create(crd(group))
    asks = f'{{{{ if .Capabilities.APIVersions.Has "{group}/v1" }}}}\n{manifest("seen")}\n{{{{ end }}}}'
    files = {"seen.yaml": asks, "a.yaml": manifest("a")}
    eventually(lambda: group in json.dumps(site.cluster.request("GET", "/apis", accept=accept)))
    put_chart(site, files)
    assert site.sync().actions.keys() == {"seen", "a"}

    answer = site.cluster.request("GET", "/apis", accept=accept)
    answer["items"] = [each for each in answer["items"] if each["metadata"]["name"] != group]
    starting = {"/apis": (200, answer, {"Content-Type": accept}), "/readyz": status(500)}
    refused = {} if may_list_crds else {site.cluster.path("CustomResourceDefinition"): FORBIDDEN}
    proxy.fault = lambda _, path: (starting | refused).get(path.partition("?")[0], PASS)
    put_chart(site, files | {"b.yaml": manifest("b")})
    done = site.sync(code=None)
    assert site.get("ConfigMap", "seen") and done.code == 1
    assert (
        f"does not list widgets.{group}" if may_list_crds else "does not say that it is ready"
    ) in done.text
    starting.clear()
    assert site.sync().actions == {"b": "created"}


@pytest.mark.parametrize("by", ["sync", "follower"])
def test_an_upgrade_drops_nothing_that_it_makes_for_an_api_that_is_down(lone_site, by):
    site, group = lone_site, "down.example.com"
    node = site.other_node("b") if by == "follower" else site
    asks = f'{{{{ if .Capabilities.APIVersions.Has "{group}/v1" }}}}\n{manifest("seen")}\n{{{{ end }}}}'
    files = {"seen.yaml": asks, "a.yaml": manifest("a")}
    site.cluster.create(crd(group))
    eventually(lambda: f"{group}/v1" in site.cluster.kubectl("api-versions"))
    for each in (site, node):
        put_chart(each, files)
        put_chart(
            each,
            {"a.yaml": manifest("old"), "b.yaml": asks.replace(group, "other.io")},
            "other",
            release="other",
        )
        each.sync()

    site.cluster.delete("CustomResourceDefinition", f"widgets.{group}")
    eventually(lambda: not site.cluster.get("APIService", f"v1.{group}"))
    spec = {"group": group, "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
    spec |= {"service": {"name": "absent", "namespace": site.namespace}, "insecureSkipTLSVerify": True}
    site.cluster.create(obj("apiregistration.k8s.io/v1", "APIService", f"v1.{group}", spec=spec))
    accept = ",".join(
        f"application/json;g=apidiscovery.k8s.io;v={v};as=APIGroupDiscoveryList" for v in ("v2", "v2beta1")
    )
    eventually(lambda: "Stale" in json.dumps(site.cluster.request("GET", "/apis", accept=accept)))

    said = f"{group}, which does not answer, and would drop ConfigMap"
    if by == "follower":
        site.daemon()
        follower = node.daemon(until="following")
        put_chart(node, files | {"b.yaml": manifest("b")})
        follower.wait_for("problem", said)
    else:
        put_chart(site, files | {"b.yaml": manifest("b")})
        put_chart(
            site,
            {"a.yaml": manifest("new"), "b.yaml": asks.replace(group, "other.io")},
            "other",
            release="other",
        )
        assert said in site.sync(code=1).text and site.get("ConfigMap", "new")
    assert site.get("ConfigMap", "seen") and not site.get("ConfigMap", "b")

    put_chart(
        node,
        files
        | {
            "seen.yaml": asks.replace("{{ end }}", "{{ else }}\n" + manifest("seen") + "{{ end }}"),
            "b.yaml": manifest("b"),
        },
    )
    node.sync()
    assert site.get("ConfigMap", "seen") and site.get("ConfigMap", "b")
