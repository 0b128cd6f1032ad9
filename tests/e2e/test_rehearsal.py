"""`validate --sandbox`."""

import re
import socket

import pytest
import yaml

from tests.e2e.test_review import HAS, Repository, hook
from tests.source.samples import encrypted, new_key
from tests.support.helm import put_chart
from tests.support.objects import (
    crd,
    dead_webhook,
    deployment,
    level,
    obj,
    pod_template,
    secret,
    service,
    widget,
)

GROUP = "example.com"
FLOW = "flowcontrol.apiserver.k8s.io/v1beta2"


@pytest.fixture
def repo(tmp_path, programs, kubernetes_version, monkeypatch):
    monkeypatch.setenv("ADDONMGR_KUBE_VERSION", kubernetes_version)
    return Repository(tmp_path)


def by_object(done):
    """Each line's place, level and message."""
    found = re.findall(
        r"(?m)^addons/(\S+): (warning: )?(?:with [^:]*: )?\w+ (?:\S+/)?(\S+?)(?: \(\S+\))?: (.*)", done.out
    )
    return {name: (place, "warning" if level else "error", message) for place, level, name, message in found}


def test_the_server_judges_every_field(repo):
    rule = {"rule": "self <= 3", "message": "three at most"}
    repo.write(
        "crd.yaml", crd(GROUP, properties={"size": {"type": "integer", "x-kubernetes-validations": [rule]}})
    )
    repo.write("a.yaml", deployment("fine"), deployment("two", spec={"replicas": "two"}))
    repo.write(
        "b.yaml", widget(GROUP, "small"), widget(GROUP, "large", {"size": 4}), widget(GROUP, "odd", {"x": 1})
    )
    repo.write("c.yaml", widget(GROUP, "typo") | {"kind": "Wigdet"}, obj(FLOW, "FlowSchema", "removed"))
    ports = {"type": "NodePort", "ports": [{"port": 80, "nodePort": 30080}]}
    repo.write("d.yaml", service("first", ports), service("second", ports))
    repo.write(
        "e.yaml", secret("bad", {"bad key": "hunter2"}), level(1, "ensured", mode="EnsureExists", extra=1)
    )
    repo.write("crd2.yaml", crd("two.example", properties={"a": {"type": "nonsense"}}), widget("two.example"))
    put_chart(repo, {"a.yaml": level(1, "UPPER"), "b.yaml": hook("hooked", "pre-delete", image="")})

    repo.command("validate")
    done = repo.command("validate", "--sandbox", code=1)
    found = by_object(done)
    clash = ({"first", "second"} & found.keys()).pop()
    causes = {
        "two": "replicas",
        "large": "three at most",
        "odd": ".spec.x",
        "typo": "has no kind Wigdet",
        "removed": "set apiVersion to flowcontrol.apiserver.k8s.io/v1",
        clash: "already allocated",
        "bad": "data",
        "ensured": "extra",
        "widgets.two.example": "Unsupported value",
        "UPPER": "metadata.name",
        "hooked": "image: Required value",
    }
    assert {name for name, (_, level, _) in found.items() if level == "error"} == causes.keys()
    assert all(cause in found[name][2] for name, cause in causes.items()), done.out
    assert found["two"][0] == "a.yaml:18" and "(demo/templates/a.yaml)" in done.out
    assert "hunter2" not in done.text and "aHVudGVy" not in done.text


def test_nothing_is_called_or_run_and_it_says_what_that_leaves_unchecked(repo, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"https://127.0.0.1:{listener.getsockname()[1]}"
        converted = crd(GROUP)
        converted["spec"]["versions"] += [converted["spec"]["versions"][0] | {"name": "v2", "storage": False}]
        webhook = {"conversionReviewVersions": ["v1"], "clientConfig": {"url": url}}
        converted["spec"]["conversion"] = {"strategy": "Webhook", "webhook": webhook}
        repo.write("a.yaml", converted, widget(GROUP) | {"apiVersion": f"{GROUP}/v2"})
        repo.write("../admission/a.yaml", dead_webhook("guard", url, ["*"]))
        repo.write("../admission/addonmgr.yaml", {"mode": "Reconcile"})
        repo.write(
            "b.yaml", widget("operator.example", "foreign"), service("dns", {"clusterIP": "172.20.0.10"})
        )
        pod = pod_template("pod")["spec"] | {"serviceAccountName": "elsewhere"}
        repo.write("c.yaml", obj("v1", "Pod", "pod", spec=pod), obj("v1", "Namespace", "kube-system"))
        pull = obj(
            "v1", "Secret", "pull", type="kubernetes.io/dockerconfigjson", data={".dockerconfigjson": "e30="}
        )
        repo.write(
            "d.yaml", encrypted(yaml.safe_dump(pull), new_key(tmp_path / "key"), "--encrypted-regex=^data$")
        )
        put_chart(repo, {"a.yaml": level(1), "b.yaml": hook("migrate", "pre-install")})
        sealed = service("sealed", {"type": "NodePort", "ports": [{"port": 80, "nodePort": 30080}]})
        sized = deployment(container={"resources": {"limits": {"memory": "1Gi"}}}, namespace="nowhere")
        text = yaml.safe_dump_all([sealed, sized])
        repo.write(
            "e.yaml", encrypted(text, new_key(tmp_path / "other"), "--encrypted-regex=^(nodePort|memory)$")
        )

        done = repo.command("validate", "--sandbox")
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    for words in (
        "guard: it is not installed",
        "is not checked: Job migrate",
        "foreign: not checked, as no CRD",
        "dns: its addresses are not checked",
        "nowhere/web: no file creates its namespace",
        "pull: not checked, as a stand-in",
    ):
        assert words in done.out


@pytest.mark.parametrize("programs", ["3", "4"], indirect=True)
def test_a_chart_sees_only_what_that_version_and_its_profile_serve(repo):
    repo.settings(profiles={"bare": {}})
    repo.settings("operator", profiles={"bare": {"enabled": False}})
    repo.write("operator/a.yaml", crd(GROUP))
    old = HAS % ("policy/v1beta1", yaml.safe_dump(obj("policy/v1beta1", "PodSecurityPolicy", "guarded")))
    custom = HAS % (f"{GROUP}/v1", yaml.safe_dump(widget(GROUP, "seen", {"size": "large"})))
    put_chart(repo, {"a.yaml": old, "b.yaml": custom, "c.yaml": level(1)})
    chart = put_chart(repo, {"a.yaml": level(1, "legacy")}, "legacy", name="legacy")
    (chart / "Chart.yaml").write_text((chart / "Chart.yaml").read_text() + "kubeVersion: <1.25.0\n")

    first, second = repo.command("validate", "--sandbox", code=1).out.splitlines()
    assert first.startswith("addons/app/addonmgr.yaml:1: with no profile: Widget ns/seen")
    assert second.startswith("addons/legacy/addonmgr.yaml:1: ") and "requires kubeVersion: <1.25.0" in second


def test_vendors_manifests_pass(repo, corpus, kubernetes_version):
    if kubernetes_version == "1.29":
        # Its CEL has no isCIDR yet.
        repo.settings(exclude=[{"name": "clusternetworkpolicies.policy.networking.k8s.io"}])
    (repo.path / "vendors").symlink_to(corpus / "current")
    done = repo.command("validate", "--sandbox")
    assert int(done.err.split(" objects")[0].split()[-1]) > 80
