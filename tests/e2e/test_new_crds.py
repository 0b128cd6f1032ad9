"""A new CRD is awaited in discovery, and a chart that could tell is rendered once, after it."""

import os

from tests.source.samples import manifest
from tests.support.helm import put_chart
from tests.support.objects import crd, widget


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
