"""`sync --regenerate`, and that the old values stay away."""

import base64
import shutil

import pytest

from tests.e2e.test_charts import WORD, install, password, set_word
from tests.e2e.test_generated import DATABASE, LOOKS_UP, assert_consistent, passwords, secret, values
from tests.e2e.test_hooks import end_job, hook
from tests.source.samples import manifest
from tests.support.cluster import eventually

pytestmark = pytest.mark.usefixtures("programs")


def looked_up(name):
    """Sets $p to the password in that Secret, or else to a new one."""
    found = f'{{{{ $s := lookup "v1" "Secret" .Release.Namespace "{name}" }}}}'
    return found + "{{ $p := randAlphaNum 10 }}{{ if $s }}{{ $p = b64dec $s.data.password }}{{ end }}\n"


def test_regenerated_values_come_back_neither_by_a_rollback_nor_with_old_files(site):
    install(site, {"a.yaml": DATABASE, "hook.yaml": hook("up", "pre-upgrade")})
    site.sync()
    oldest = site.status().json["addons"][0]["revision"]
    set_word(site, "two")
    site.sync()
    other = site.other_node("b")
    shutil.copytree(site.path / "app", other.path / "app")
    daemon = other.daemon()
    old, certificate, ran = passwords(site), values(site)["tls.crt"], site.uid("ConfigMap", "up")

    site.sync("app", "--regenerate")
    new, renewed = passwords(site), values(site)["tls.crt"]
    assert all(new[key] != old[key] for key in old) and renewed != certificate
    assert site.uid("ConfigMap", "up") != ran and not site.sync().actions
    other.status()
    daemon.stop()

    site.command("rollback", "app", "--to", oldest)
    assert_consistent(site, "default")
    assert passwords(site) == new and values(site)["tls.crt"] == renewed
    assert "would end its rollback" in site.sync("app", "--regenerate", code=1).text
    site.settings("app", helm={"chart": "chart"})
    site.sync("--authoritative")
    assert_consistent(site, "default")
    assert passwords(site) == new


def test_a_chart_that_looks_its_password_up_is_regenerated_too(site):
    install(site, {"a.yaml": LOOKS_UP, "b.yaml": WORD})
    site.sync()
    oldest, old = site.status().json["addons"][0]["revision"], password(site)
    site.sync("app", "--regenerate")
    new = password(site)
    set_word(site, "two")
    site.sync()
    site.command("rollback", "app", "--to", oldest)
    assert old != new == password(site) and site.data() == {"word": "default"}


def test_regenerate_says_when_there_is_nothing_to_do(site):
    install(site, {"b.yaml": WORD})
    site.write("plain.yaml", manifest("plain"))
    site.sync()
    assert "generates no value" in site.sync("app", "--regenerate").text
    assert "has no chart" in site.sync("plain.yaml", "--regenerate", code=1).text
    assert "name the addon" in site.sync("--regenerate", code=2).text


def test_each_copy_of_a_chosen_password_is_replaced_and_stays_so(site):
    site.kubectl("create", "secret", "generic", "login", "--from-literal=password=s3cr3t!pw")
    copy = manifest("settings", "data: {url: 'x://{{ $p }}@db'}")
    install(site, {"a.yaml": f"{looked_up('login')}{secret('password: {{ quote $p }}')}---\n{copy}"})
    oldest = site.sync().json["addons"][0]["revision"]
    site.sync("app", "--regenerate")
    new = values(site)["password"]
    assert new != "s3cr3t!pw" and site.data() == {"url": f"x://{new}@db"}
    site.write("app/chart/templates/a.yaml", secret("password: own"))
    site.sync()
    site.command("rollback", "app", "--to", oldest)
    assert values(site)["password"] == new and site.data() == {"url": f"x://{new}@db"}


def test_a_password_from_someone_elses_secret_is_left(site):
    site.kubectl("create", "secret", "generic", "db", "--from-literal=password=theirs")
    install(
        site, {"a.yaml": looked_up("db") + secret("url: pg://app:{{ $p }}@db/", "own: {{ randAlphaNum 20 }}")}
    )
    site.sync()
    old = values(site)
    assert "Secret db is not regenerated" in site.sync("app", "--regenerate").text
    assert values(site)["url"] == old["url"] and values(site)["own"] != old["own"]


def test_a_secret_that_is_an_install_hook_is_written_again(site):
    login = secret("password: {{ $p }}").replace(
        "login\n", "login\n  annotations: {helm.sh/hook: pre-install}\n"
    )
    install(
        site,
        {"a.yaml": f"{{{{ $p := randAlphaNum 20 }}}}\n{login}---\n{secret('url: x://{{ $p }}', name='url')}"},
    )
    site.sync()
    old = values(site)
    site.sync("app", "--regenerate")
    url = base64.b64decode(site.get("Secret", "url")["data"]["url"]).decode()
    assert values(site) != old and url == f"x://{values(site)['password']}"


@pytest.mark.parametrize("then", ["rollback", "edit"])
def test_after_its_hook_has_failed(site, then):
    migrate = (
        f'{{{{ if eq .Values.word "default" }}}}\n{hook("tell", "pre-upgrade", kind="Job")}{{{{ end }}}}'
    )
    install(site, {"a.yaml": LOOKS_UP, "b.yaml": WORD, "c.yaml": migrate})
    site.sync()
    old = password(site)
    site.sync("app", "--regenerate", "--timeout", "2s", code=1)
    end_job(site, "tell", "Failed")
    eventually(lambda: site.get("Job", "tell")["status"].get("failed"))
    if then == "edit":
        set_word(site, "two")
        site.sync()
    else:
        site.command("rollback", "app")
        assert not site.sync(code=1).actions and password(site) == old
        daemon = site.daemon()
        site.command("retry", "app", "--timeout", "1s", code=None)
        end_job(site, "tell")
        eventually(lambda: password(site) != old)
        daemon.stop()
    assert password(site) != old
