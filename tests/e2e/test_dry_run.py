"""An upgrade lands whole or not at all."""

import pytest

from tests.e2e.test_charts import WORD, install, set_word
from tests.e2e.test_hooks import hook
from tests.source.samples import manifest
from tests.support import admission
from tests.support.cluster import eventually
from tests.support.objects import (
    crd,
    dead_webhook,
    deployment,
    level,
    namespace_object,
    obj,
    pod_template,
    secret,
    service,
    widget,
)

ADMISSION = "admissionregistration.k8s.io/v1"


def web(app):
    spec = {"selector": {"matchLabels": {"app": app}}, "template": pod_template(app)}
    return deployment(spec=spec), service(spec={"selector": {"app": app}})


def selected(site):
    return site.get("Service", "web")["spec"]["selector"]["app"]


def object_writes(site, mark):
    writes = site.cluster.writes(mark, dry_runs=False)
    return [
        e
        for e in writes
        if e["objectRef"].get("namespace") == site.namespace and e["objectRef"]["resource"] != "events"
    ]


def test_one_refusal_keeps_the_running_revision_and_one_error_names_each(site):
    site.write("dns/a.yaml", *web("old"), level(1), level(1, "dropped"))
    site.sync()
    site.write("dns/a.yaml", *web("new"), level(2), level(2, "new") | {"unknown": 1})
    site.write("other.yaml", level(2, "other"))
    done = site.command("sync", code=1)
    (error,) = [line for line in done.err.splitlines() if line.startswith("error")]
    assert all(words in error for words in ("Deployment", "recreate: true", "ConfigMap", "unknown"))
    assert (selected(site), site.levels()) == ("old", {"settings": 1, "dropped": 1, "other": 2})
    assert "refuses 2 changes" in site.command("status", code=1).text
    assert "none of its changes" in site.command("diff", code=2).err

    site.edit("ConfigMap", "settings", {"data": {"level": "9"}})
    site.delete("ConfigMap", "dropped")
    site.sync(code=1)
    assert site.levels() == {"settings": 1, "dropped": 1, "other": 2}

    site.write("dns/a.yaml", *web("new"), level(2))
    site.settings("dns", recreate=True)
    site.sync()
    assert (selected(site), site.levels()) == ("new", {"settings": 2, "other": 2})


def test_a_daemon_repairs_meanwhile_and_goes_on_once_the_object_is_deleted(site):
    site.write("dns/a.yaml", *web("old"), level(1))
    daemon, mark = site.daemon(), site.cluster.mark()
    site.write("dns/a.yaml", *web("new"), level(2))
    daemon.wait_for(None, "the server refuses 1 change")
    assert object_writes(site, mark) == []
    site.edit("Service", "web", {"spec": {"selector": {"app": "typo"}}})
    eventually(lambda: selected(site) == "old")
    site.delete("Deployment", "web")
    eventually(lambda: (selected(site), site.levels()) == ("new", {"settings": 2}))


def test_what_another_node_applied_and_could_not_record_is_not_repaired_away(site):
    site.write("dns/a.yaml", *web("old"), level(1))
    site.sync()
    labels = site.get("ConfigMap", "settings")["metadata"]["labels"]
    site.kubectl(
        "apply", "--server-side", "--field-manager=addonmgr", "-f", "-", documents=[level(2, labels=labels)]
    )
    site.write("dns/a.yaml", *web("new"), level(3))
    site.sync(code=1)
    assert site.levels() == {"settings": 2}


def test_an_upgrade_that_passes_is_logged_with_no_warning(site):
    site.write("dns/a.yaml", level(1), level(1, "dropped"), level(1, "second"))
    daemon = site.daemon()
    site.write("dns/a.yaml", level(2), level(2, "new"), level(2, "second"))
    daemon.wait_for("pruned")
    assert site.levels() == {"settings": 2, "new": 2, "second": 2}
    assert [line for line in daemon.logged() if line["level"] != "info"] == []


@pytest.mark.usefixtures("programs")
def test_no_hook_runs(site):
    frozen = manifest("frozen", "immutable: true\ndata: {word: {{ .Values.word }} }")
    install(site, {"a.yaml": frozen, "b.yaml": WORD, "hook.yaml": hook("before", "pre-upgrade")})
    site.sync()
    set_word(site, "two")
    mark = site.cluster.mark()
    assert "ConfigMap" in site.sync(code=1).text
    assert object_writes(site, mark) == []


def test_a_refusal_shows_no_secret(site):
    site.write("dns/a.yaml", secret(data={"key": "first-hunter2"}) | {"immutable": True}, level(1))
    site.sync()
    site.write("dns/a.yaml", secret(data={"bad key": "second-hunter2"}), level(2))
    text = site.sync(code=1).text
    assert "refuses 1 change" in text and "hunter2" not in text and "aHVudGVy" not in text


@pytest.mark.parametrize("webhooks", [["a word"], {"name": "no list"}, 7])
def test_a_malformed_webhook_is_refused_like_any_other_object(site, webhooks):
    site.write("dns/a.yaml", level(1))
    site.sync()
    malformed = obj(ADMISSION, "ValidatingWebhookConfiguration", site.namespace, webhooks=webhooks)
    site.write("dns/a.yaml", level(2), malformed)
    assert "ValidatingWebhookConfiguration" in site.sync(code=1).text
    assert site.levels() == {"settings": 1}


def test_a_first_install_applies_what_it_can(site):
    site.write("dns/a.yaml", level(1), level(1, "bad") | {"unknown": 1})
    site.sync(code=1)
    assert site.levels() == {"settings": 1}


def test_a_new_namespace_and_a_crds_new_field_hold_nothing_back(site, group):
    site.write("dns/a.yaml", crd(group), widget(group), level(1))
    site.sync()
    wider, home = {"size": {"type": "integer"}, "colour": {"type": "string"}}, f"{site.namespace}-new"
    objects = crd(group, properties=wider), widget(group, spec={"colour": "red"}), namespace_object(home)
    site.write("dns/a.yaml", *objects, level(2), level(2, namespace=home))
    site.sync()
    assert site.cluster.get("ConfigMap", "settings", home) and site.levels() == {"settings": 2}
    assert "red" in site.kubectl("get", f"widgets.{group}", "-o", "yaml")


def test_nor_does_a_field_that_another_addons_crd_gets_at_the_same_time(site, group):
    site.write("crds/a.yaml", crd(group), level(1, "beside"))
    site.write("dns/a.yaml", widget(group), level(1))
    daemon = site.daemon()
    daemon.stop()
    site.write("crds/a.yaml", crd(group, properties={"colour": {"type": "string"}}), level(2, "beside"))
    site.write("dns/a.yaml", widget(group, spec={"colour": "red"}), level(2))
    site.sync()
    assert site.levels() == {"settings": 2, "beside": 2}


def test_a_policy_holds_it_back_unless_it_goes_with_the_upgrade(site, kubernetes_version):
    if kubernetes_version.startswith("1.29"):
        pytest.skip("Kubernetes 1.29 does not serve admission policies by default")
    admission.policy(
        site.cluster, site.namespace, {"expression": "!has(object.data.level) || object.data.level != '2'"}
    )
    live = site.cluster.get("ValidatingAdmissionPolicyBinding", site.namespace)
    binding = obj(ADMISSION, "ValidatingAdmissionPolicyBinding", site.namespace, spec=live["spec"])
    site.write("dns/a.yaml", binding, level(1), level(1, "second"))
    site.sync()
    site.write("dns/a.yaml", binding, level(2), level(3, "second"))
    assert "denied" in site.sync(code=1).text
    assert site.levels() == {"settings": 1, "second": 1}
    site.daemon()
    site.write("dns/a.yaml", level(2), level(3, "second"))
    eventually(lambda: site.levels() == {"settings": 2, "second": 3})


def test_a_quota_holds_it_back_unless_it_is_raised_with_it(site):
    def quota(most):
        return obj("v1", "ResourceQuota", "most", spec={"hard": {"services": str(most)}})

    site.write("dns/a.yaml", quota(0), level(1))
    site.sync()
    eventually(lambda: site.get("ResourceQuota", "most")["status"].get("used"))
    site.write("dns/a.yaml", quota(0), level(2), service())
    assert "exceeded quota" in site.sync(code=1).text
    assert site.levels() == {"settings": 1}
    site.write("dns/a.yaml", quota(1), level(2), service())
    site.sync()
    assert site.get("Service", "web")


@pytest.mark.parametrize("flaw", ["quota", "schema", "unknown kind"])
def test_a_new_version_label_excuses_no_refusal(site, group, flaw):
    def objects(number):
        labelled = {"labels": {"app.kubernetes.io/version": str(number)}}
        quota = obj("v1", "ResourceQuota", "most", spec={"hard": {"services": "0"}}, **labelled)
        return level(number), quota, crd(group, **labelled)

    site.write("dns/a.yaml", *objects(1))
    site.sync()
    eventually(lambda: site.get("ResourceQuota", "most")["status"].get("used"))
    bad = {
        "quota": service(),
        "schema": widget(group, spec={"size": "big"}),
        "unknown kind": widget(f"no.{group}"),
    }
    site.write("dns/a.yaml", *objects(2), bad[flaw])
    assert "refuses 1 change" in site.sync(code=1).text
    assert site.levels() == {"settings": 1}


def test_an_object_that_never_could_be_created_holds_no_later_upgrade_back(site):
    for number in (1, 2):
        site.write("dns/a.yaml", level(number), obj("policy/v1beta1", "PodSecurityPolicy", "old"))
        site.sync(code=1)
        assert site.levels() == {"settings": number}


def test_another_class_may_become_the_default(lone_site):
    for default in ("old", "new"):
        classes = (
            obj("scheduling.k8s.io/v1", "PriorityClass", name, value=1, globalDefault=name == default)
            for name in ("old", "new")
        )
        lone_site.write("dns/a.yaml", *classes)
        lone_site.sync()
    assert lone_site.cluster.get("PriorityClass", "new")["globalDefault"]


def test_an_address_that_a_prune_frees_holds_nothing_back(site):
    site.write("dns/a.yaml", service("old"), level(1))
    site.sync()
    address = site.get("Service", "old")["spec"]["clusterIP"]
    site.write("dns/a.yaml", service("new", {"clusterIP": address}), level(2))
    site.sync()
    assert site.get("Service", "new")["spec"]["clusterIP"] == address


def test_nor_does_a_webhook_that_is_down(site, dead_url):
    site.write("dns/a.yaml", service(), level(1))
    daemon = site.daemon()
    selector = {"matchLabels": {"kubernetes.io/metadata.name": site.namespace}}
    site.cluster.create(dead_webhook(site.namespace, dead_url, ["services"], namespaceSelector=selector))
    try:
        probe = "create", "service", "clusterip", "probe", "--tcp=80", "--dry-run=server"
        eventually(lambda: "webhook" in site.cluster.kubectl("-n", site.namespace, *probe, check=False))
        site.write("dns/a.yaml", service(labels={"new": "yes"}), level(2))
        daemon.wait_for("failed", "failed calling webhook")
        eventually(lambda: site.levels() == {"settings": 2})
    finally:
        site.cluster.delete("ValidatingWebhookConfiguration", site.namespace)


def test_two_addons_that_wait_for_parts_of_each_other_are_both_upgraded(site):
    site.settings("a/late", dependsOn=["b"])
    site.settings("b", dependsOn=["a/early"])
    for number in (1, 2):
        site.write("a/early/a.yaml", level(number, "early"))
        site.write("a/late/a.yaml", level(number, "late"))
        site.write("b/a.yaml", level(number, "one"), level(number, "two"))
        site.sync()
        assert site.levels() == dict.fromkeys(("early", "late", "one", "two"), number)
