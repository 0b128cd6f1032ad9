import base64
import os
import re
import shutil
import subprocess
import time

import pytest
import yaml

from addonmgr.core.identity import set_name_for
from tests.source.samples import chart
from tests.support.cluster import eventually
from tests.support.objects import (
    config_map,
    crd,
    dead_webhook,
    deployment,
    namespace_object,
    obj,
    secret,
    widget,
)
from tests.support.site import addonmgr


def test_the_first_line_names_the_server_the_directory_and_the_set(site):
    site.write("a.yaml", config_map())
    env = {
        "ADDON_PATH": str(site.path),
        "KUBECONFIG": str(site.kubeconfig),
        "ADDONMGR_ADMISSION_PATH": str(site.admission),
    }
    lines = addonmgr("sync", env=env).out.splitlines()
    assert lines == [
        f"server {site.cluster.sandbox.server}, directory {site.path}, set {set_name_for(str(site.path))}",
        f"created    ConfigMap {site.namespace}/settings from a.yaml: it does not exist",
        "1 created",
    ]


def test_one_sync_is_enough_whatever_the_files_are_called(site, group, dead_url):
    inner = f"{site.namespace}-inner"
    selector = {"matchLabels": {"kubernetes.io/metadata.name": inner}}
    site.write("0.yaml", dead_webhook(site.namespace, dead_url, ["*"], group, namespaceSelector=selector))
    site.write("1.yaml", widget(group, namespace=inner), deployment(namespace=inner))
    site.write("2.yaml", config_map(namespace=inner))
    site.write("3.yaml", crd(group), namespace_object(inner))
    mark = site.cluster.mark()
    site.sync()
    writes = [w for w in site.cluster.writes(mark) if w["objectRef"]["resource"] != "secrets"]
    order = [w["objectRef"]["resource"] for w in sorted(writes, key=lambda w: w["requestReceivedTimestamp"])]
    assert set(order[:2]) == {"namespaces", "customresourcedefinitions"}
    assert order[2:3] + order[-1:] == ["configmaps", "validatingwebhookconfigurations"]
    assert len(order) == 6


def test_a_cluster_scoped_custom_resource_takes_no_namespace(site, group):
    site.write("a.yaml", widget(group), crd(group, "Cluster"))
    assert site.sync().objects["gadget"]["namespace"] == ""
    assert site.sync().actions == {}


@pytest.mark.parametrize("recorded", [True, False])
def test_a_crd_and_a_use_of_its_new_field_go_in_together(site, group, recorded):
    site.write("a.yaml", widget(group), crd(group))
    site.sync()
    if not recorded:
        site.lose_inventory()
    site.write(
        "a.yaml", widget(group, spec={"colour": "red"}), crd(group, properties={"colour": {"type": "string"}})
    )
    assert "+  colour: red" in site.command("diff", code=1).out
    assert site.status(code=None).objects["gadget"]["state"] == "drifted"
    site.sync()
    assert site.get(f"Widget.{group}", "gadget")["spec"] == {"colour": "red"}


def test_a_permanent_error_is_not_retried_and_stops_nothing_else(site):
    site.write("bad.yaml", config_map("fine"), deployment(spec={"replica": 3}))
    site.write(
        "typo.yaml", obj("apps/v1", "Deploymnet", "typo"), obj("extensions/v1beta1", "Deployment", "old")
    )
    mark = site.cluster.mark()
    done = site.command("sync", code=1)
    assert re.search(r"error: bad.yaml:\d+: Deployment \S+/web: .*\.spec\.replica", done.err)
    assert "no kind Deploymnet" in done.err and "set apiVersion to apps/v1" in done.err
    assert len([w for w in site.cluster.writes(mark) if w["objectRef"]["resource"] == "deployments"]) == 1
    assert site.data("fine")


def test_it_gives_up_on_what_never_comes(site):
    site.write("a.yaml", config_map(namespace="no-such-namespace"), widget("nowhere.example.com"))
    started = time.monotonic()
    failed = site.sync(code=1).objects
    assert time.monotonic() - started > 30
    assert "no-such-namespace" in failed["settings"]["message"]
    assert "add its CRD" in failed["gadget"]["message"]


def test_the_same_object_twice(site):
    site.write("a.yaml", config_map(), config_map("twin"))
    site.write("b.yaml", config_map(data={"level": "2"}, namespace=site.namespace), config_map("twin"))
    done = site.sync(code=1)
    assert "a.yaml:1 and b.yaml:1" in done.objects["settings"]["message"]
    assert done.actions == {"twin": "created"}


def test_an_object_being_deleted_is_created_again_once_it_has_gone(site):
    site.write("a.yaml", config_map())
    daemon = site.daemon()
    old = site.edit("ConfigMap", "settings", {"metadata": {"finalizers": ["example.com/hold"]}})["metadata"][
        "uid"
    ]
    site.delete("ConfigMap", "settings")
    daemon.wait_for("waiting", "being deleted")
    site.edit("ConfigMap", "settings", {"metadata": {"finalizers": None}})
    eventually(lambda: site.uid("ConfigMap", "settings") not in (None, old))


def test_a_secrets_values_appear_in_no_output(site):
    values = ["first-hunter2", "second-hunter2", "987654321"]
    site.write("a.yaml", secret(data={"password": values[0], "same": "x"}))
    outputs = [site.command("diff", code=1).text, site.command("sync").text]
    site.write("a.yaml", secret(data={"password": values[1], "same": "x"}))
    outputs += [site.command("diff", code=1).text, site.command("status", code=1).text]
    assert "+  password: (hidden, changed)" in outputs[2] and "   same: (hidden)" in outputs[2]
    site.write(
        "a.yaml",
        secret(data={".dockerconfigjson": values[1]}, type="kubernetes.io/dockerconfigjson", name="b"),
    )
    site.write("b.yaml", obj("v1", "Secret", "c", stringData={"pin": 987654321}))
    outputs += [
        site.command("diff", code=2).text,
        site.sync(code=1).text,
        "".join(site.daemon("--log-level", "debug").lines),
    ]
    for value in values:
        assert not any(value in text or base64.b64encode(value.encode()).decode() in text for text in outputs)


def test_the_vendors_corpus_converges_in_one_sync(lone_site, corpus, kubernetes_version):
    site = lone_site
    shutil.copytree(corpus / "current", site.path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    for folder in (site.path, site.path / "calico"):
        folder.chmod(0o755)
    site.settings(namespace=None)
    objects = 100
    if kubernetes_version == "1.29":
        # One of Calico's CRDs has a validation rule that this server does not know.
        site.settings("calico", enabled=False)
        objects -= sum(map(bool, yaml.safe_load_all((site.path / "calico/calico.yaml").read_text())))
    assert site.command("diff", code=1).out.count("would be created") == objects
    assert [each["action"] for each in site.sync().json["objects"]] == ["created"] * objects
    mark = site.cluster.mark()
    site.sync()
    assert site.cluster.writes(mark) == []
    site.command("diff")
    site.status()


@pytest.mark.parametrize(
    ("args", "env", "code", "words"),
    [
        (["sync"], {}, 1, "no kubeconfig at"),
        (["diff"], {}, 2, "no kubeconfig at"),
        (["run", "--interval", "soon"], {}, 2, "30, 30s or 5m"),
        (["run"], {"TEST_ADDON_CHECK_INTERVAL_SEC": "-1"}, 2, "not a duration"),
        (["run", "--listen", "9440"], {}, 2, "HOST:PORT"),
        (["sync", "--name", "Not_A_Label"], {}, 2, "lower-case"),
        (["sync", "--addon-path", ""], {}, 2, "empty"),
        (["sync"], {"KUBECTL_OPTS": "--token=hunter2"}, 2, "--token, which would change"),
        (["sync"], {"KUBECTL_OPTS": "-n kube-system"}, 2, "-n, which would change"),
        (["sync"], {"KUBECTL_OPTS": "--namespace=kube-system"}, 2, "--namespace, which would change"),
        (["sync"], {"KUBECTL_EXTRA_PRUNE_WHITELIST": "Secret"}, 2, "core/v1/Secret"),
    ],
)
def test_bad_usage_says_what_to_do(args, env, code, words, tmp_path):
    done = addonmgr(*args, env={"ADDONMGR_KUBECONFIG": str(tmp_path / "none"), **env}, code=code)
    assert words in done.err and "hunter2" not in done.text


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "empty"),
        ("users: [token: hunter2\n", "not valid YAML"),
        ("- a list\n", "not a kubeconfig"),
        ("contexts: [{name: a, context: {cluster: a}}]\n", "no current context; --context takes one of: a"),
        (
            "current-context: a\ncontexts: [{name: a, context: {cluster: a}}]\nclusters: "
            "[{name: a, cluster: {x: y}}]\n",
            "no https:// server",
        ),
    ],
)
def test_a_broken_kubeconfig_is_named_and_never_means_localhost(content, words, tmp_path):
    (tmp_path / "config").write_text(content)
    done = addonmgr("sync", "--kubeconfig", tmp_path / "config", "--addon-path", tmp_path, code=1)
    assert words in done.err and "hunter2" not in done.text


def test_the_sandbox_ignores_every_kubeconfig(site):
    site.settings(namespace=None)
    site.write("a.yaml", config_map())
    mark = site.cluster.mark()
    done = site.sync("--sandbox")
    assert done.actions == {"settings": "created"} and "kubectl --kubeconfig" in done.err
    assert site.cluster.requests(mark) == []


def test_the_sandboxs_export_line_lets_another_terminal_render_a_chart(site):
    for name, text in chart({"a.yaml": yaml.safe_dump(config_map("rendered"))}).items():
        site.write(name, text)
    done = site.sync("--sandbox", env={"PATH": os.defpath})
    export = re.search(r"export .*\n.*", done.err)[0]
    command = ["sh", "-c", f"{export}\naddonmgr render"]
    bare = {"PATH": os.defpath, "ADDONMGR_SETTINGS_FILE": ""}
    assert "name: rendered" in subprocess.check_output(command, env=bare, text=True)


def test_an_unknown_field_of_a_custom_resource_is_refused(site, group):
    site.write("crd.yaml", crd(group))
    site.write("a.yaml", widget(group, spec={"size": 1, "colour": "red"}))
    assert ".spec.colour" in site.sync(code=1).objects["gadget"]["message"]
    assert not site.get(f"Widget.{group}", "gadget")


def test_a_first_sync_reads_no_kind_from_etcd(site):
    site.write("a.yaml", config_map(), deployment())
    mark = site.cluster.mark()
    assert set(site.sync().actions.values()) == {"created"}
    lists = [each for each in site.cluster.requests(mark) if each["verb"] == "list"]
    uncached = {
        each["objectRef"]["resource"] for each in lists if "resourceVersion=0" not in each["requestURI"]
    }
    assert uncached == {"secrets"}


@pytest.mark.parametrize("spec", [{"replicas": 2}, {"replica": 2}, {"replicas": -1}])
def test_a_paused_object_that_has_no_record_is_left_alone(site, spec):
    site.write("a.yaml", deployment(spec={"replicas": 1}))
    site.sync()
    site.edit("Deployment", "web", {"metadata": {"annotations": {"addonmgr/paused": "true"}}})
    site.lose_inventory()
    site.write("a.yaml", deployment(spec=spec))
    assert site.sync().objects["web"]["state"] == "paused"
    assert site.get("Deployment", "web")["spec"]["replicas"] == 1
