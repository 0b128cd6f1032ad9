"""The commands of docs/kubeadm.md, with real kube-proxy and CoreDNS. Each test has a node of its own."""

import pytest

from addonmgr.sandbox.plane import DEFAULT_VERSION
from addonmgr.sandbox.programs import fetch
from tests.node import images
from tests.node.machine import CONFIG, soon
from tests.packaging import host
from tests.support.manual import documented

pytestmark = pytest.mark.timeout(2400)

PREVIOUS_VERSION = f"1.{int(DEFAULT_VERSION.split('.')[1]) - 1}"
UNKNOWN_COREDNS = "v1.99.0"
REFUSAL = "start version '1.99.0' not supported"
KINDS = "deploy,ds,svc,cm,sa,role,rolebinding,clusterrole,clusterrolebinding"
LOOKUP = "nslookup -type=a kubernetes.default.svc.cluster.local"


def install(machine, programs, *names):
    host.run("install", "-t", machine.path("/usr/local/bin"), *(programs / name for name in names))


def objects(machine):
    """Those of the two addons. `generation`, where there is one, does not move with the status."""
    found = machine.get(f"-n kube-system {KINDS}")["items"]
    names = ("coredns", "kube-dns", "system:coredns", "kube-proxy", "kubeadm:node-proxier")
    return {
        (each["kind"], meta["name"]): (meta["uid"], meta.get("generation") or meta["resourceVersion"])
        for each in found
        if (meta := each["metadata"])["name"] in names
    }


def uids(machine):
    return {key: uid for key, (uid, _) in objects(machine).items()}


def pods(machine, app):
    """The image of each that is not on its way out, by UID."""
    found = machine.get(f"-n kube-system pods -l k8s-app={app}")["items"]
    staying = (pod for pod in found if "deletionTimestamp" not in pod["metadata"])
    return {pod["metadata"]["uid"]: pod["spec"]["containers"][0]["image"] for pod in staying}


def all_pods(machine):
    return pods(machine, "kube-dns") | pods(machine, "kube-proxy")


def tags(machine, app):
    return [image.rpartition(":")[2] for image in pods(machine, app).values()]


def resolves(machine):
    return "10.96.0.1\n" in machine.sh(f"kubectl -n kube-system exec deploy/web -- {LOOKUP}", None).out


def lookups(machine):
    return machine.sh("kubectl logs resolver", None).out.split()


def start_lookups(machine):
    soon(lambda: resolves(machine))
    loop = f"while sleep 0.2; do {LOOKUP} > /dev/null && echo ok || echo failed; done"
    machine.sh(f"kubectl run resolver --image localhost/busybox:1 --command -- sh -c '{loop}'")
    soon(lambda: lookups(machine))


def assert_kubeadm_skips_both(output):
    for addon in ("coredns", "kube-proxy"):
        assert f"Skipping the addon/{addon} phase. The addon is disabled." in output


def test_a_new_cluster_gets_both_from_addonmgr_alone(new_machine):
    machine = new_machine
    images.write_kubeadms_addons(machine.root, fetch(DEFAULT_VERSION))
    machine.write("/root/kubeadm.yaml", machine.path(CONFIG).read_text())

    with machine.booted():
        machine.enable_unit()
        machine.import_images()
        init = machine.follow("kubeadm", "Bootstrap a new cluster")
        waited = machine.follow("kubeadm", "Wait for the addons")

        assert "Applied essential addon" not in init.text
        assert waited.out.endswith("5 of 5 addons ready\n") and len(objects(machine)) == 12
        soon(lambda: resolves(machine))
        assert_kubeadm_skips_both(machine.sh("kubeadm upgrade node phase addon all").out)


def test_both_are_handed_over_and_then_left_alone_by_an_upgrade_of_kubernetes(new_machine):
    machine, old, new = new_machine, fetch(PREVIOUS_VERSION), fetch(DEFAULT_VERSION)
    old_version, version = images.version_of(old), images.version_of(new)
    images.write_control_plane(machine.root, old)
    for programs in (old, new):
        images.write_kubeadms_addons(machine.root, programs)
    images.write_coredns(machine.root, UNKNOWN_COREDNS)
    install(machine, old, "kubeadm", "kubelet")
    machine.write(CONFIG, machine.path(CONFIG).read_text().replace(version, old_version))

    with machine.booted():
        machine.enable_unit()
        machine.bootstrap(options="")
        start_lookups(machine)
        first_uids, first_pods = uids(machine), all_pods(machine)
        assert (len(first_uids), len(first_pods)) == (12, 3)

        machine.follow("kubeadm", "Adopt the objects")
        assert (uids(machine), all_pods(machine)) == (first_uids, first_pods)
        adopted = machine.get(f"-n kube-system {KINDS} -l addonmgr/set")["items"]
        assert set(first_uids.values()) <= {each["metadata"]["uid"] for each in adopted}

        machine.follow("kubeadm", "Upgrade CoreDNS", COREDNS=UNKNOWN_COREDNS)
        assert tags(machine, "kube-dns") == [UNKNOWN_COREDNS] * 2

        install(machine, new, "kubeadm")
        phase = machine.sh(f"kubeadm upgrade apply phase addon coredns {version}", 1)
        assert "phase addon/coredns" in phase.err and REFUSAL in phase.err
        machine.follow("kubeadm", "Turn kubeadm's phases off")
        preflight = machine.sh(f"kubeadm upgrade apply {version} --yes", 1)
        assert "[ERROR CoreDNSMigration]" in preflight.text and REFUSAL in preflight.text

        before = objects(machine), all_pods(machine)
        # Nobody is there to confirm, and etcd needs this node's patches.
        upgrade = documented("kubeadm", "Upgrade the control plane").replace(
            "upgrade apply", "upgrade apply --yes --patches /etc/kubeadm/patches"
        )
        assert_kubeadm_skips_both(machine.sh(f"VERSION={version}\n{upgrade}").out)
        assert f"Server Version: {version}" in machine.sh("kubectl version").out
        assert (objects(machine), all_pods(machine)) == before
        assert tags(machine, "kube-proxy") == [old_version]

        machine.follow("kubeadm", "Bring the addons up to date", VERSION=version)
        assert tags(machine, "kube-proxy") == [version] and uids(machine) == first_uids
        assert resolves(machine)
        print(len(answers := lookups(machine)), "lookups")
        assert set(answers) == {"ok"}
