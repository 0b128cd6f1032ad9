"""Policies, webhooks and the server's own controllers."""

import base64
import json
import re
import time
from urllib.parse import quote

import pytest

from addonmgr.kube.client import Client
from addonmgr.kube.errors import Fenced, KubeError
from addonmgr.kube.kubeconfig import Kubeconfig
from tests.support.admission import Webhook, policy
from tests.support.cluster import never
from tests.support.objects import config_map, container_of, crd, deployment, obj, secret, widget


@pytest.fixture
def policies(kubernetes_version):
    if kubernetes_version == "1.29":
        pytest.skip("this server has no admission policies")


def attempts(site, mark, name):
    writes = site.cluster.writes(mark)
    return len([write for write in writes if write["objectRef"].get("name") == name])


def test_a_policy_may_refuse_a_create_that_names_a_version(site, policies):
    rule = "request.operation != 'CREATE' || !has(object.metadata.resourceVersion)"
    policy(site.cluster, site.namespace, {"expression": rule, "message": "not like that"})
    site.write("a.yaml", config_map(data={"a": "1", "dropped": "1"}))
    assert "would be created" in site.command("diff", code=1).out
    assert site.sync().actions == {"settings": "created"}
    site.write("a.yaml", config_map(data={"a": "1"}))
    assert site.sync().actions == {"settings": "updated"} and site.data() == {"a": "1"}


def test_nothing_is_deleted_or_removed_to_get_past_a_policy(site, policies):
    site.settings(recreate=True)
    site.write("a.yaml", config_map(), config_map("marked"))
    site.sync()
    before = [site.get("ConfigMap", "settings"), site.edit("ConfigMap", "marked", {"data": {"freeze": "1"}})]
    freeze = "settings may not be changed during the freeze"
    policy(
        site.cluster,
        site.namespace,
        {"expression": "request.operation == 'CREATE' || request.name != 'settings'", "message": freeze},
        {"expression": "!('freeze' in object.data)", "message": freeze},
    )
    site.write("a.yaml", config_map(data={"level": "2"}), config_map("marked", {"level": "2"}))
    assert all(freeze in each["message"] for each in site.sync(code=1).json["objects"])
    assert [site.get("ConfigMap", name) for name in ("settings", "marked")] == before


def test_a_denial_and_an_object_too_large_are_not_retried(site, group, policies):
    reasons = ["Forbidden", "Invalid", "RequestEntityTooLarge"]
    rules = ({"expression": f"request.name != '{each.lower()}'", "reason": each} for each in reasons)
    site.write("crd.yaml", crd(group, properties={"text": {"type": "string"}}))
    site.sync()
    policy(site.cluster, site.namespace, *rules)
    site.write("a.yaml", *(config_map(each.lower()) for each in reasons))
    sizes = {"large": 1_700_000, "larger": 2_500_000, "largest": 3_500_000}
    for name, size in sizes.items():
        site.write(f"{name}.json", json.dumps(widget(group, name, {"text": "x" * size})))
    site.lose_inventory()
    site.remove("crd.yaml")
    mark = site.cluster.mark()
    failed = {name for name, each in site.sync(code=1).objects.items() if each["state"] == "failed"}
    assert failed == {*sizes, *map(str.lower, reasons)}
    assert all(attempts(site, mark, name) <= 2 for name in failed)


def test_a_webhook_that_rewrites_and_stamps_causes_no_write_at_rest(site):
    def review(request):
        if request["kind"]["kind"] != "Deployment":
            return None
        image = container_of(request["object"])["image"].removeprefix("mirror/")
        stamp = {"stamped": str(time.time())}
        return {
            "patch": [
                {"op": "add", "path": "/spec/template/spec/containers/0/image", "value": f"mirror/{image}"},
                {"op": "add", "path": "/metadata/annotations", "value": stamp},
            ]
        }

    site.write("a.yaml", deployment())
    with Webhook(site.cluster, site.namespace, review):
        site.sync()
        site.edit("Deployment", "web", {"spec": {"minReadySeconds": 3}}, manager="operator")
        mark = site.cluster.mark()
        assert site.command("diff").out == "" and site.sync().actions == {}
        assert site.cluster.writes(mark, dry_runs=False) == []
        site.kubectl("set", "image", "deployment/web", "main=app:9")
        assert site.sync().actions == {"web": "repaired"}
        assert container_of(site.get("Deployment", "web"))["image"] == "mirror/app:1"


def test_an_account_is_there_before_its_token(site):
    account = {"kubernetes.io/service-account.name": "robot"}
    token = obj("v1", "Secret", "token", annotations=account, type="kubernetes.io/service-account-token")
    site.write("a.yaml", token, obj("v1", "ServiceAccount", "robot"))
    mark = site.cluster.mark()
    site.sync()
    writes = {write["objectRef"].get("name"): write for write in site.cluster.writes(mark)}
    assert writes["robot"]["stageTimestamp"] < writes["token"]["requestReceivedTimestamp"]
    never(lambda: not site.get("Secret", "token"), 0.5)


def test_an_owner_that_is_gone_is_one_error(site):
    def owned(name, owner, uid):
        made = config_map(name)
        made["metadata"]["ownerReferences"] = [
            {"apiVersion": "apps/v1", "kind": "Deployment", "name": owner, "uid": uid}
        ]
        return made

    uid = site.cluster.create(deployment(namespace=site.namespace))["metadata"]["uid"]
    site.write("a.yaml", owned("fine", "web", uid), owned("gone", "old", uid), owned("other", "web", "0-0"))
    mark = site.cluster.mark()
    done = site.sync(code=1)
    assert done.actions == {"fine": "created"}
    for name in ("gone", "other"):
        assert "remove metadata.ownerReferences" in done.objects[name]["message"]
        assert attempts(site, mark, name) == 0


def test_a_secrets_values_leak_from_no_field_and_in_no_encoding(site):
    value = "sesame<opens>&doors"

    def review(request):
        if request["name"] not in ("denied", "warned"):
            return None
        escaped = json.dumps(value).replace("<", "\\u003c").replace(">", "\\u003e").replace("&", "\\u0026")
        forms = [escaped, quote(value), value.encode().hex(), str(list(value.encode())), value[:6].upper()]
        said = f"a password is too weak: {' or '.join(forms)}"
        return (
            {"warnings": [said]}
            if request["name"] == "warned"
            else {"allowed": False, "status": {"message": said}}
        )

    saved = secret("saved", {"password": value}, namespace=site.namespace)
    saved["metadata"]["annotations"] = {"kapp.k14s.io/original": json.dumps(saved)}
    site.cluster.create(saved)
    site.write(
        "a.yaml", *(secret(name, {"password": value, "b": "c"}) for name in ("saved", "denied", "warned"))
    )
    site.write("b.yaml", obj("v1", "Secret", "misplaced", type={"password": value}))
    with Webhook(site.cluster, site.namespace, review):
        text = site.command("diff", code=2).text + site.sync(code=1).text
    assert "kapp.k14s.io/original: (hidden)" in text and "password is too weak" in text and ".type" in text
    leaks = [
        "sesame",
        "opens",
        "doors",
        value.encode().hex(),
        base64.b64encode(value.encode()).decode(),
    ]
    text = (
        text.replace(site.namespace, "").replace(site.cluster.sandbox.server, "").replace(str(site.path), "")
    )
    assert [leak for leak in leaks if leak.lower() in text.lower()] == []
    # Its first byte. A revision's hash may have those digits too.
    assert not re.search(r"\b115\b", text)


@pytest.mark.parametrize("verb", ["apply", "delete"])
def test_a_slow_write_does_not_land_after_the_lease_may_have_passed(site, verb):
    made = site.cluster.create(config_map(namespace=site.namespace))
    path = site.cluster.path("ConfigMap", "settings", site.namespace)
    client = Client(Kubeconfig.find(str(site.kubeconfig), None))
    client.lease_left = lambda: 3.0

    def write():
        if verb == "delete":
            return client.delete(path, made["metadata"]["uid"])
        return client.apply(path, config_map(data={"level": "2"}))

    with Webhook(site.cluster, site.namespace, lambda request: time.sleep(3)):
        # It is the server that gives up, with an answer or by hanging up, and not the client.
        with pytest.raises(KubeError, match=r"deadline|Timeout|closed connection") as caught:
            write()
        assert not caught.value.permanent
        never(lambda: site.get("ConfigMap", "settings") != made, 3)
    client.lease_left = lambda: 2.0
    with pytest.raises(Fenced):
        write()


def test_a_write_that_needs_longer_than_the_lease_allows_is_sent_again_under_a_precondition(site):
    client = Client(Kubeconfig.find(str(site.kubeconfig), None))
    client.lease_left = lambda: 3.0
    path = site.cluster.path("ConfigMap", "settings", site.namespace)
    with Webhook(site.cluster, site.namespace, lambda request: time.sleep(2.5)):
        version = client.create(path.removesuffix("/settings"), config_map())["metadata"]["resourceVersion"]
        client.apply(path, config_map(data={"level": "2"}), version=version)
        with pytest.raises(KubeError, match="has been modified"):
            client.apply(path, config_map(data={"level": "late"}), version=version)
    assert site.data() == {"level": "2"}


def test_the_servers_warnings_show_in_every_view_and_once_in_the_log(site, group):
    labels = {"pod-security.kubernetes.io/enforce": "baseline"}
    site.cluster.patch("Namespace", site.namespace, None, {"metadata": {"labels": labels}})
    on_the_host = deployment()
    on_the_host["spec"]["template"]["spec"]["hostNetwork"] = True
    site.write("a.yaml", on_the_host, crd(group, properties={"free": {"type": "object"}}))
    assert "hostNetwork" in site.command("diff", code=1).err
    site.write("b.yaml", widget(group, spec={"free": {"lost": 1}}))

    done = site.sync()
    assert "PodSecurity" in done.objects["web"]["warnings"][0]
    assert "lost" in done.objects["gadget"]["warnings"][0]
    assert "PodSecurity" in site.command("sync").text and "PodSecurity" in site.command("status").text

    daemon = site.daemon()
    site.edit("Deployment", "web", {"spec": {"template": {"spec": {"hostNetwork": False}}}})
    daemon.wait_for("repaired")
    assert len(daemon.logged("warning", "would violate PodSecurity")) == 1
