"""What is said about a chart's object names the template that made it."""

import pytest

from tests.source.samples import chart, manifest, write

pytestmark = pytest.mark.usefixtures("programs")

ONE, TWO = (manifest("settings", f"data: {{word: {word}}}\n") for word in ("one", "two"))
INVALID = manifest("bad", "data: {'not a key': x}")


def test_two_templates_declare_one_object(site):
    write(site.path, chart({"a.yaml": ONE, "b.yaml": TWO}))
    said = site.command("sync", code=1).err
    assert "(demo/templates/a.yaml) and app/addonmgr.yaml:1 (demo/templates/b.yaml) both declare it" in said

    site.remove("app/chart/templates/b.yaml")
    site.write("app/chart/templates/a.yaml", f"{ONE}---\n{TWO}")
    assert "(demo/templates/a.yaml) declares it twice" in site.command("diff", code=2).err


def test_a_refusal_names_the_template(site):
    write(site.path, chart({"a.yaml": ONE, "b.yaml": INVALID}))
    for command in ("sync", "status"):
        assert "app/addonmgr.yaml:1 (demo/templates/b.yaml): ConfigMap" in site.command(command, code=1).text
    assert site.sync(code=1).objects["bad"]["template"] == "demo/templates/b.yaml"
    line = site.daemon().wait_for("failed")
    assert (line["file"], line["template"]) == ("app/addonmgr.yaml:1", "demo/templates/b.yaml")


def test_diff_and_the_dry_run_name_the_template(site):
    write(site.path, chart({"a.yaml": ONE}))
    site.write("plain.yaml", manifest("plain"))
    assert site.sync().objects["plain"]["template"] is None
    site.write("app/chart/templates/a.yaml", TWO)
    assert "+++ app/addonmgr.yaml (demo/templates/a.yaml): ConfigMap" in site.command("diff", code=1).out

    site.write("app/chart/templates/b.yaml", INVALID)
    (problem,) = site.sync(code=1).json["problems"]
    assert "refuses 1 change: app/addonmgr.yaml:1 (demo/templates/b.yaml): ConfigMap" in problem["message"]


def test_a_refused_hook_names_its_template(site):
    hook = manifest("hook", "  annotations: {helm.sh/hook: pre-install}\ndata: {'not a key': x}")
    write(site.path, chart({"a.yaml": ONE, "b.yaml": hook}))
    assert "app/addonmgr.yaml:1 (demo/templates/b.yaml): ConfigMap" in site.command("sync", code=1).err
