"""A change of configuration rolls the pods that use it, and nothing else does."""

import time

import pytest
import yaml

from addonmgr.source.restart_on_change import ANNOTATION
from tests.source.samples import chart, manifest, write
from tests.support.cluster import eventually
from tests.support.objects import deployment, level, secret

USES = {"envFrom": [{"configMapRef": {"name": "settings"}}, {"secretRef": {"name": "login"}}]}
WEB = deployment(container=USES, spec={"replicas": 0})


@pytest.fixture
def app(site):
    site.settings("app", restartOnChange=True)
    site.write("app/web.yaml", WEB)
    site.write("app/settings.yaml", level(1))
    site.write("app/login.yaml", secret(data={"password": "hunter2"}))
    return site


def template(site):
    return site.get("Deployment", "web")["spec"]["template"]


def assert_at_rest(site):
    mark = site.cluster.mark()
    assert site.sync().actions == {}
    assert site.cluster.writes(mark) == []
    assert ANNOTATION not in site.command("diff").out


def test_sync_rolls_a_workload_for_new_data_only(app):
    assert "Secret/login=unknown" in app.command("diff", code=1).out
    app.sync()
    first = template(app)
    assert "unknown" not in first["metadata"]["annotations"][ANNOTATION]
    assert_at_rest(app)

    app.write("app/settings.yaml", level(1, labels={"team": "net"}))
    assert app.sync().actions == {"settings": "updated"}

    app.write("app/login.yaml", secret(data={"password": "other"}))
    assert ANNOTATION in app.command("diff", code=1).out
    assert app.sync().actions == {"login": "updated", "web": "updated"}
    assert template(app) != first
    assert_at_rest(app)

    app.write("app/login.yaml", secret(data={"password": "hunter2"}))
    app.sync()
    assert template(app) == first

    app.remove("app/login.yaml")
    app.sync()
    assert template(app) == first


def test_a_daemon_and_another_node_agree_with_sync(app):
    app.sync()
    first = template(app)
    app.daemon()
    other = app.other_node("b")
    write(other.path, {f"app/{file.name}": file.read_text() for file in (app.path / "app").iterdir()})
    assert other.sync().actions == {}
    assert app.get("Deployment", "web")["metadata"]["generation"] == 1

    app.write("app/settings.yaml", level(2))
    eventually(lambda: template(app) != first)
    time.sleep(1)
    assert app.get("Deployment", "web")["metadata"]["generation"] == 2
    assert "stale" in other.sync(code=None).text and app.data() == {"level": "2"}


def test_a_chart_rolls_for_its_values_and_for_a_manifest_beside_it(app, programs):
    app.remove("app/web.yaml", "app/settings.yaml")
    templates = {
        "web.yaml": yaml.safe_dump(WEB),
        "settings.yaml": manifest("settings", "data: {word: {{ .Values.word }}}"),
    }
    write(app.path, chart(templates, "restartOnChange: true\nhelm: {chart: chart}"))
    assert "ConfigMap/settings=unknown" in app.command("diff", code=1).out
    app.sync()
    assert_at_rest(app)

    app.settings("app", restartOnChange=True, helm={"chart": "chart", "values": {"word": "new"}})
    assert app.sync().actions == {"settings": "updated", "web": "updated"}
    app.write("app/login.yaml", secret(data={"password": "other"}))
    assert app.sync().actions == {"login": "updated", "web": "updated"}
    assert_at_rest(app)


def test_a_chart_may_depend_on_a_workload_in_its_own_addon(app, programs):
    app.remove("app/web.yaml")
    app.write("app/base/web.yaml", WEB)
    write(
        app.path, chart({"a.yaml": manifest("a")}, "dependsOn: [app/base]\nhelm: {chart: chart}", "app/top")
    )
    app.daemon()
    eventually(lambda: app.get("ConfigMap", "a"))
    assert app.get("Deployment", "web")["metadata"]["generation"] == 1


def test_a_variable_in_a_generator_rolls_a_workload_without_the_key(site, programs):
    generator = 'resources: [web.yaml]\nconfigMapGenerator: [{name: settings, literals: ["level=${LEVEL}"]}]'
    site.write("app/kustomization.yaml", generator)
    site.write("app/web.yaml", WEB)
    for number in "12":
        site.settings("app", kustomize=".", substitute=True, vars={"LEVEL": number})
        assert "web" in site.sync().actions
        used = template(site)["spec"]["containers"][0]["envFrom"][0]["configMapRef"]["name"]
        assert site.data(used) == {"level": number}
    assert_at_rest(site)
