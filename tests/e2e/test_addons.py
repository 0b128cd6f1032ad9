"""The addon as the unit: its name, its revision, and moves between addons."""

import json

from tests.support.cluster import never
from tests.support.objects import level, secret


def revisions(done):
    return {addon["name"]: addon["revision"] for addon in done.json["addons"]}


def test_folders_loose_files_and_marked_folders_are_addons_in_the_json_and_the_log(site):
    site.write("hello.yaml", level(1, "hello"))
    site.write("dns/a.yaml", level(1, "dns"))
    site.write("dns/deep/b.yaml", level(1, "deep"))
    site.write("net/a.yaml", level(1, "net"))
    site.write("net/cni/deep/a.yaml", level(1, "cni"))
    site.settings("net/cni", addon=True)
    expected = {"hello": "hello.yaml", "dns": "dns", "deep": "dns", "net": "net", "cni": "net/cni"}

    synced, shown = site.sync(), site.status()
    for done in (synced, shown):
        assert {name: each["addon"] for name, each in done.objects.items()} == expected
        counts = {addon["name"]: addon["objects"] for addon in done.json["addons"] if addon["state"]}
        assert counts == {"hello.yaml": 1, "dns": 2, "net": 1, "net/cni": 1}
    assert revisions(synced) == revisions(shown) and len(set(revisions(synced).values())) == 4

    daemon = site.daemon()
    site.edit("ConfigMap", "cni", {"data": {"level": "9"}})
    assert daemon.wait_for("repaired")["addon"] == "net/cni"
    site.remove("net/cni/deep/a.yaml")
    assert daemon.wait_for("pruned")["addon"] == "net/cni"


def test_nodes_agree_on_a_revision_whatever_the_layout_and_it_confirms_no_guess_at_a_secret(site):
    login, other = secret(data={"password": "x"}), site.other_node("b")
    site.write("app/all.yaml", level(1), login)
    first = revisions(site.sync())
    other.write("app/deep/z.json", json.dumps(level(1), indent=4))
    other.write("app/a.yaml", f"# a comment\n{json.dumps(login, sort_keys=True)}")
    assert revisions(other.sync()) == first

    site.write("app/all.yaml", level(1), secret(data={"password": "y"}))
    assert revisions(site.sync()) != first
    # Someone who has guessed every byte, but may not read the set's Secrets.
    other.name += "-guess"
    assert revisions(other.status(code=1)) != first


def test_moving_an_object_or_renaming_a_folder_deletes_and_writes_nothing(site):
    site.write("dns/a.yaml", level(1, "a"), level(1, "moved"))
    site.write("cni/a.yaml", level(1, "b"))
    daemon = site.daemon("--prune-delay", "2s")
    mark = site.cluster.mark()
    site.write("dns/a.yaml", level(1, "a"))
    site.write("cni/moved.yaml", level(1, "moved"))
    (site.path / "dns").rename(site.path / "coredns")
    never(lambda: daemon.logged("pruned") or daemon.logged("stale"), 3)
    daemon.stop()
    (site.path / "cni").rename(site.path / "calico")
    assert {name: each["addon"] for name, each in site.sync().objects.items()} == {
        "a": "coredns",
        "b": "calico",
        "moved": "calico",
    }
    assert not [
        write for write in site.cluster.writes(mark) if write["objectRef"]["resource"] == "configmaps"
    ]
    assert site.levels() == {"a": 1, "b": 1, "moved": 1}
