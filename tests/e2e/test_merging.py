"""Manifests that kubectl takes, and that server-side apply alone would refuse or misread."""

import pytest

from tests.support.cluster import eventually
from tests.support.objects import container_of, crd, deployment, obj, secret, service, widget

ENV = [{"name": "A", "value": "one"}, {"name": "B", "value": "$(A)"}, {"name": "A", "value": "$(A)-two"}]
PORTS = [{"name": "http", "containerPort": 8080}, {"name": "metrics", "containerPort": 8080}]


def with_pod(name="web", container=None, **pod):
    made = deployment(name, container=container)
    made["spec"]["template"]["spec"] |= pod
    return made


def pod_of(site, name="web"):
    return site.get("Deployment", name)["spec"]["template"]["spec"]


def assert_at_rest(site):
    """Also when it has to look at every object again."""
    __tracebackhide__ = True
    site.lose_inventory()
    assert site.command("diff").out == ""
    site.sync()
    mark = site.cluster.mark()
    assert site.sync().actions == {}
    assert site.cluster.writes(mark) == []


def test_an_emptied_map_or_list_is_empty(site, group):
    auto = {"type": "object", "properties": {"heal": {"type": "boolean"}}}
    item = {"type": "object", "required": ["name"], "properties": {"name": {"type": "string"}}}
    keyed = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]}
    properties = {
        "auto": auto,
        "nullable": auto | {"nullable": True},
        "free": {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
        "items": {"type": "array", "items": item, **keyed},
        "size": {"type": "integer"},
    }
    full = {"auto": {"heal": True}, "nullable": {"heal": True}, "free": {"a": 1}, "items": [{"name": "a"}]}
    site.write("crd.yaml", crd(group, properties=properties))
    site.write("a.yaml", *(widget(group, key, {key: value}) for key, value in full.items()))
    site.sync()
    site.edit(f"Widget.{group}", "auto", {"spec": {"size": 3}}, manager="operator")
    empty = {key: {key: type(value)()} for key, value in full.items()}
    site.write("a.yaml", *(widget(group, key, spec) for key, spec in empty.items()))
    assert "+  auto: {}" in site.command("diff", code=1).out
    assert site.sync().actions == dict.fromkeys(full, "updated")
    empty["auto"]["size"] = 3
    assert {key: site.get(f"Widget.{group}", key)["spec"] for key in full} == empty
    assert_at_rest(site)

    # The empty list has no owner, so it outlives its manifest.
    for spec in ({"auto": {"heal": True}}, {}):
        site.write("a.yaml", widget(group, "items") | {"spec": spec})
        site.sync()
    assert site.get(f"Widget.{group}", "items")["spec"] in ({}, {"items": []})


@pytest.mark.parametrize("moved_first", [True, False])
def test_a_version_that_the_crd_has_dropped(site, group, moved_first):
    both = crd(group, properties={"size": {"type": "integer"}, "old": {"type": "integer"}})
    (v1,) = both["spec"]["versions"]
    both["spec"]["versions"] = [v1, v1 | {"name": "v1alpha1", "storage": False}]
    site.write("crd.yaml", both)
    site.write("a.yaml", widget(group, spec={"size": 1, "old": 1}) | {"apiVersion": f"{group}/v1alpha1"})
    site.sync()
    path = f"/apis/{group}/v1alpha1/namespaces/{site.namespace}/widgets/gadget"
    note = {"metadata": {"annotations": {"seen": "1"}}}
    site.cluster.request("PATCH", path, note, "application/merge-patch+json", fieldManager="operator")
    if moved_first:
        site.write("a.yaml", widget(group, spec={"size": 1, "old": 1}))
        site.sync()
    site.cluster.patch("CustomResourceDefinition", f"widgets.{group}", None, {"spec": {"versions": [v1]}})
    site.write("crd.yaml", both | {"spec": both["spec"] | {"versions": [v1]}})
    eventually(lambda: "NotFound" in site.cluster.kubectl("get", "--raw", path, check=False))

    site.write("a.yaml", widget(group, spec={"size": 2}))
    assert site.sync().actions["gadget"] == "updated"
    live = site.get(f"Widget.{group}", "gadget")
    assert (live["spec"], live["metadata"]["annotations"]) == ({"size": 2}, {"seen": "1"})
    assert_at_rest(site)


@pytest.mark.parametrize(
    ("maker", "defaults"),
    [
        ("addonmgr", {"tier": "gold"}),
        ("addonmgr", {"tier": "gold", "zone": "a"}),
        ("kubectl", {"tier": "gold"}),
    ],
)
def test_a_move_to_a_version_with_new_defaults(site, group, maker, defaults):
    old = {"size": {"type": "integer"}, "old": {"type": "integer"}}
    new = old | {key: {"type": "string", "default": value} for key, value in defaults.items()}
    both = crd(group, properties=old)
    (v1,), (v2,) = both["spec"]["versions"], crd(group, properties=new)["spec"]["versions"]
    both["spec"]["versions"] = [v1 | {"storage": False}, v2 | {"name": "v2"}]
    path = f"/apis/{group}/%s/namespaces/{site.namespace}/widgets/gadget"

    def edit(version, patch):
        site.cluster.request(
            "PATCH", path % version, patch, "application/merge-patch+json", fieldManager="op"
        )

    def move(version, size):
        site.write("a.yaml", widget(group, spec={"size": size}) | {"apiVersion": f"{group}/{version}"})
        assert f"+  size: {size}" in site.command("diff", code=1).out
        assert site.sync().actions.keys() == {"gadget"}
        live = site.cluster.request("GET", path % version)
        return live["spec"], live["metadata"]["annotations"]["seen"]

    site.write("crd.yaml", both)
    site.sync()
    first = widget(group, spec={"size": 1, "old": 1})
    if maker == "kubectl":
        site.kubectl("apply", "-f", "-", documents=[first])
    else:
        site.write("a.yaml", first)
        site.sync()
    for size in (2, 3):
        # An operator that still writes v1 puts that version into managedFields again.
        edit("v1", {"metadata": {"annotations": {"seen": str(size), f"round-{size}": ""}}})
        assert move("v2", size) == ({"size": size} | defaults, str(size))
    edit("v1", {"metadata": {"annotations": {"seen": "4"}}})
    edit("v2", {"spec": {"size": 9}})
    assert move("v2", 3) == ({"size": 3} | defaults, "4")
    assert_at_rest(site)
    assert move("v1", 4) == ({"size": 4}, "4")

    site.write("a.yaml", widget(group, spec={"size": 5, "tier": "tin"}))
    assert "field not declared in schema" in site.sync(code=1).objects["gadget"]["message"]


def test_repeated_keys_give_what_kubectl_gives(site):
    def manifest(name):
        aliases = [{"ip": "192.0.2.1", "hostnames": [host]} for host in "ab"]
        pulls = [{"name": "pull"}] * 2
        return with_pod(name, {"env": ENV, "ports": PORTS}, hostAliases=aliases, imagePullSecrets=pulls)

    site.kubectl("apply", "-f", "-", documents=[manifest("theirs")])
    before = site.get("Deployment", "theirs")["spec"]
    site.write("a.yaml", manifest("theirs"), manifest("web"), with_pod("keyless", imagePullSecrets=[{}]))
    assert site.sync().actions == {"theirs": "adopted", "web": "created", "keyless": "created"}
    assert site.get("Deployment", "theirs")["spec"] == before
    assert pod_of(site) == pod_of(site, "theirs")

    added = [*ENV, {"name": "BY_HAND", "value": "1"}]
    edit = f'[{{"op": "add", "path": "/spec/template/spec/containers/0/env/-", "value": {added[-1]}}}]'
    site.kubectl("patch", "deployment/web", "--type=json", "-p", edit.replace("'", '"'))
    mark = site.cluster.mark()
    assert site.sync().actions == {}
    assert site.cluster.writes(mark, dry_runs=False) == []
    assert_at_rest(site)

    site.write("a.yaml", with_pod(container={"env": ENV[1:]}))
    assert site.sync().actions["web"] == "updated"
    assert container_of(site.get("Deployment", "web"))["env"] == added[1:]
    assert not {"hostAliases", "imagePullSecrets"} & pod_of(site).keys()


def test_only_what_makes_the_merged_object_invalid_is_removed(site):
    probe = {"readinessProbe": {"httpGet": {"port": 80}}}
    volumes = [{"name": "data", "emptyDir": {}}]
    ports = [{"name": "web", "port": 80}]
    site.write("a.yaml", service("svc", {"ports": ports}), with_pod(container=probe, volumes=volumes))
    site.sync()
    extra = {"name": "extra", "port": 90, "protocol": "TCP", "targetPort": 90}
    edit = {"spec": {"ports": [{"name": "web", "port": 81}, extra], "sessionAffinity": "ClientIP"}}
    site.edit("Service", "svc", edit, manager="dashboard")
    pod = pod_of(site)
    pod["volumes"] = [{"name": "data", "hostPath": {"path": "/data"}}, {"name": "more", "emptyDir": {}}]
    pod["containers"][0]["readinessProbe"] = {"tcpSocket": {"port": 80}, "periodSeconds": 7}
    site.edit("Deployment", "web", {"spec": {"template": {"spec": pod}}}, manager="dashboard")

    assert "-    port: 81" in site.command("diff", code=1).out
    done = site.sync()
    assert done.actions == {"svc": "repaired", "web": "repaired"}
    assert "is removed: /spec/ports/0" in done.objects["svc"]["message"]
    spec, pod = site.get("Service", "svc")["spec"], pod_of(site)
    assert ({port["port"] for port in spec["ports"]}, spec["sessionAffinity"]) == ({80, 90}, "ClientIP")
    assert pod["volumes"] == [*volumes, {"name": "more", "emptyDir": {}}]
    probe = pod["containers"][0]["readinessProbe"]
    assert "httpGet" in probe and "tcpSocket" not in probe and probe["periodSeconds"] == 7
    assert_at_rest(site)


def test_of_what_only_another_writer_set_just_the_keys_in_the_way_go(site):
    volumes = [{"name": name, "emptyDir": {}} for name in ("data", "logs")]
    site.write("a.yaml", with_pod(volumes=volumes))
    site.sync()
    pod = pod_of(site)
    mounts = [{"name": name, "mountPath": f"/{name}"} for name in ("data", "logs")]
    pod["containers"][0] |= {
        "resources": {"limits": {"cpu": "100m", "memory": "1Gi"}},
        "securityContext": {"allowPrivilegeEscalation": False, "runAsUser": 7},
    }
    pod["containers"].append({"name": "sidecar", "image": "side:1", "volumeMounts": mounts})
    site.edit("Deployment", "web", {"spec": {"template": {"spec": pod}}}, manager="tuner")

    ours = {"resources": {"requests": {"cpu": "200m"}}, "securityContext": {"privileged": True}}
    site.write("a.yaml", with_pod(container=ours, volumes=volumes[1:]))
    shown = site.command("diff", code=1).out.splitlines()
    assert not any(line.startswith("-") and "memory" in line for line in shown)
    assert "/containers/0/resources/limits/cpu" in site.sync().objects["web"]["message"]
    main, sidecar = pod_of(site)["containers"]
    assert main["resources"] == {"requests": {"cpu": "200m"}, "limits": {"memory": "1Gi"}}
    assert main["securityContext"] == {"privileged": True, "runAsUser": 7}
    assert sidecar["volumeMounts"] == mounts[1:]
    assert_at_rest(site)


def test_a_required_key_does_not_take_its_map_with_it(site, group):
    number = {"type": "integer"}
    quota = {
        "type": "object",
        "required": ["a", "b"],
        "properties": dict.fromkeys(("a", "b", "most"), number),
    }
    definition = crd(group, properties={"size": number, "quota": quota})
    rule = "!has(self.quota) || !has(self.quota.most) || self.size <= self.quota.most"
    (version,) = definition["spec"]["versions"]
    version["schema"]["openAPIV3Schema"]["properties"]["spec"]["x-kubernetes-validations"] = [{"rule": rule}]
    site.write("a.yaml", definition, widget(group, spec={"size": 5}))
    site.sync()
    edit = {"spec": {"size": 1, "quota": {"a": 1, "b": 1, "most": 2}}}
    site.edit(f"Widget.{group}", "gadget", edit, manager="operator")
    assert site.sync().objects["gadget"]["message"].endswith("is removed: /spec/quota/most")
    assert site.get(f"Widget.{group}", "gadget")["spec"] == {"size": 5, "quota": {"a": 1, "b": 1}}


def test_a_dropped_field_that_the_server_would_restore_goes(site):
    node_port = {"type": "NodePort", "ports": [{"port": 80, "nodePort": 30012}]}
    site.write(
        "a.yaml",
        with_pod(serviceAccountName="old", dnsPolicy="ClusterFirst"),
        with_pod("twin", serviceAccount="old"),
        service("headless", {"clusterIP": "None"}),
        service("dual", {"ipFamilyPolicy": "PreferDualStack"}),
        service("exposed", node_port),
    )
    site.sync()
    exposed = site.get("Service", "exposed")["spec"]
    plain = [with_pod(), with_pod("twin"), service("headless"), service("dual")]
    site.write("a.yaml", *plain, service("exposed", {"type": "NodePort"}))
    assert "-      serviceAccountName: old" in site.command("diff", code=2).out
    for _ in range(2):
        assert "spec.clusterIPs[0] cannot be changed" in site.sync(code=1).objects["headless"]["message"]

    site.settings(recreate=True)
    assert site.sync().actions["headless"] == "recreated"
    assert site.get("Service", "headless")["spec"]["clusterIP"] != "None"
    assert not any(key.startswith("serviceAccount") for name in ("web", "twin") for key in pod_of(site, name))
    assert site.get("Service", "dual")["spec"]["ipFamilyPolicy"] == "SingleStack"
    assert site.get("Service", "exposed")["spec"] == exposed
    assert_at_rest(site)


def test_what_was_created_by_hand_stays_at_an_adoption(site):
    site.kubectl("create", "secret", "generic", "login", "--from-literal=password=x")
    site.kubectl("create", "-f", "-", documents=[secret("addon", {"password": "x"}, mode="EnsureExists")])
    site.write("a.yaml", obj("v1", "Secret", "login"), obj("v1", "Secret", "addon"))
    assert site.command("diff", code=1).out.count("-  password") == 1
    assert site.sync().actions == {"login": "adopted", "addon": "adopted"}
    site.write("a.yaml", *(obj("v1", "Secret", name, labels={"v": "2"}) for name in ("login", "addon")))
    site.sync()
    assert site.get("Secret", "login")["data"] == {"password": "eA=="}
    assert "data" not in site.get("Secret", "addon")


def test_a_field_of_kubeadms_goes_only_once_the_file_has_had_it(site):
    limits = {"resources": {"limits": {"memory": "170Mi"}}}
    made = deployment(container=limits, labels={"kubeadms": "own"}, namespace=site.namespace)
    site.cluster.create(made, fieldManager="kubeadm")
    site.write("a.yaml", deployment(container=limits))
    site.sync()
    assert site.get("Deployment", "web")["metadata"]["generation"] == 1

    site.write("a.yaml", deployment())
    assert site.command("diff", code=1).out.count("\n-") > 1
    assert site.sync().actions == {"web": "updated"}
    live = site.get("Deployment", "web")
    assert not container_of(live)["resources"] and live["metadata"]["labels"]["kubeadms"] == "own"


def test_a_recreated_stateful_set_adopts_its_pods_and_claims(site):
    def database(size):
        claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
        spec = {
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
            "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"},
            "updateStrategy": {"type": "OnDelete"},
        }
        return deployment("db", spec=spec) | {"kind": "StatefulSet"}

    def owned_by_it():
        found = site.get("Pod", "db-0"), site.get("PersistentVolumeClaim", "data-db-0")
        metadata = [each["metadata"] for each in found if each]
        owners = [owner["uid"] for each in metadata for owner in each.get("ownerReferences", ())]
        is_adopted = owners == [site.uid("StatefulSet", "db")] * 2
        return is_adopted and [(each["uid"], each.get("deletionTimestamp")) for each in metadata]

    site.settings(recreate=True)
    site.write("a.yaml", database("1Gi"))
    site.sync()
    before = eventually(owned_by_it)
    site.write("a.yaml", database("2Gi"))
    assert site.sync().actions == {"db": "recreated"}
    assert eventually(owned_by_it) == before
