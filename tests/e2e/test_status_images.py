"""`status` on an EnsureExists workload that runs another image than its file has."""

import shlex
import subprocess

from tests.support.objects import deployment, job, obj, pod_template

ENSURED = {"mode": "EnsureExists"}


def paste(site, output):
    for line in output.splitlines():
        if line.strip().startswith("kubectl "):
            assert f"--kubeconfig={site.cluster.kubeconfig}" in line
            subprocess.run([site.cluster.sandbox.kubectl, *shlex.split(line)[1:]], check=True)


def web(image, setup="setup:1"):
    manifest = deployment("web", image, **ENSURED)
    manifest["spec"]["template"]["spec"]["initContainers"] = [{"name": "setup", "image": setup}]
    return manifest


def pod_spec(site):
    return site.get("Deployment", "web")["spec"]["template"]["spec"]


def test_the_printed_command_upgrades_and_keeps_a_raise_and_a_sidecar(site):
    site.write("web/a.yaml", web("app:1"))
    site.sync()
    name = pod_spec(site)["containers"][0]["name"]
    site.kubectl("set", "resources", "deployment/web", "--limits=memory=1Gi")
    sidecar = '[{op: add, path: /spec/template/spec/containers/0, value: {name: proxy, image: "proxy:7"}}]'
    site.kubectl("patch", "deployment/web", "--type=json", "-p", sidecar)
    site.write("web/a.yaml", web("app:2", "setup:2"))
    before_sync = site.status().objects["web"]
    site.sync()

    found, text = site.status(), site.command("status").out

    assert found.objects["web"]["images"] == [
        {"container": "setup", "running": "setup:1", "file": "setup:2"},
        {"container": name, "running": "app:1", "file": "app:2"},
    ]
    assert found.objects["web"]["remedy"] == before_sync["remedy"] == text.splitlines()[-1].strip()
    assert text.splitlines()[-1] == site.command("status", "web").out.splitlines()[-1]
    assert (
        "it runs app:1, but its file has app:2" in text and "limits/memory" in text and "mirror" not in text
    )
    assert found.json["addons"][0]["version"] == "1"

    paste(site, text)

    site.sync()
    spec, found = pod_spec(site), site.status()
    images = [each["image"] for each in (*spec["initContainers"], *spec["containers"])]
    assert images == ["setup:2", "proxy:7", "app:2"]
    assert spec["containers"][1]["resources"]["limits"] == {"memory": "1Gi"}
    assert (found.objects["web"]["images"], found.objects["web"]["remedy"]) == ([], None)
    assert found.json["addons"][0]["version"] == "2"


def test_the_command_names_the_mirror_of_the_settings_and_status_warns_of_losing_another(site):
    site.write("web/a.yaml", web("mirror.example/app:1"))
    site.sync()
    site.write("web/a.yaml", web("registry.example/app:2"))
    assert "to stay with a mirror" in site.status().objects["web"]["message"]

    site.settings("web", images=[{"from": "registry.example", "to": "mirror.example"}])
    text = site.command("status").out
    paste(site, text)

    assert "to stay with a mirror" not in text
    assert pod_spec(site)["containers"][0]["image"] == "mirror.example/app:2"
    assert site.status().objects["web"]["state"] == "synced"


def test_an_ignored_image_is_left_alone(site):
    site.write("web/a.yaml", web("app:1"))
    site.sync()
    site.write("web/a.yaml", web("app:2", "setup:2"))
    ignored = {"target": {"kind": "Deployment"}, "paths": ["/spec/template/spec/containers/0/image"]}
    site.settings("web", ignore=[ignored])

    assert [each["container"] for each in site.status().objects["web"]["images"]] == ["setup"]


def test_the_command_works_on_each_kind_that_gets_one_and_quotes_the_files_text(site):
    def write(image):
        template, selector = pod_template("a", image), {"matchLabels": {"app": "a"}}
        once = {"spec": {"template": pod_template("a", image, "Never")}}
        site.write(
            "a.yaml",
            obj("apps/v1", "DaemonSet", "each", spec={"selector": selector, "template": template}, **ENSURED),
            obj("batch/v1", "CronJob", "cron", spec={"schedule": "@yearly", "jobTemplate": once}, **ENSURED),
            obj("v1", "Pod", "bare", spec=template["spec"], **ENSURED),
            job("once", image, **ENSURED),
        )

    write("app:1")
    site.sync()
    write("app:$(id);'2")

    paste(site, site.command("status").out)

    found = site.status().objects
    states = {name: each["state"] for name, each in found.items()}
    assert states == {"each": "synced", "cron": "synced", "bare": "synced", "once": "customised"}
    assert found["once"]["remedy"] is None and "/image" in found["once"]["message"]
