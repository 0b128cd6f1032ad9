"""Commands typed on a node, beside the service's settings file."""

import yaml

from tests.source.samples import encrypted, new_key
from tests.support.objects import config_map, level, secret
from tests.support.site import addonmgr


def test_a_plain_command_has_the_services_set_variables_key_and_limit(site, tmp_path, programs):
    login = secret(data={"password": "hunter2"})
    site.write("login.yaml", encrypted(yaml.safe_dump(login), new_key(tmp_path / "key")))
    site.settings("app", substitute=True)
    site.write("app/a.yaml", config_map(data={"region": "${REGION}"}))
    site.write("pair.yaml", level(1, "one"), level(1, "two"))
    (tmp_path / "vars.yaml").write_text("REGION: north\n")
    (tmp_path / "settings").write_text(f"""# The service's.
KUBECONFIG={site.kubeconfig}
ADDON_PATH="{site.path}"
ADDONMGR_ADMISSION_PATH={site.admission}
ADDONMGR_NAME={site.name}
ADDONMGR_VARS_FILE={tmp_path}/vars.yaml
SOPS_AGE_KEY_FILE={tmp_path}/key
ADDONMGR_MAX_PRUNE=1
ADDONMGR_OUTPUT=json
""")
    env = {"ADDONMGR_SETTINGS_FILE": str(tmp_path / "settings")}

    assert f"directory {site.path}, set {site.name}\n" in addonmgr("sync", env=env).out
    assert site.data() == {"region": "north"} and site.get("Secret", "login")
    addonmgr("diff", "--addon-path", "addons", cwd=tmp_path, env=env)
    assert "region: north" in addonmgr("render", env=env).out

    site.remove("pair.yaml")
    assert "sync --max-prune 0" in addonmgr("sync", env=env, code=1).err
    assert len(site.levels()) == 2
    addonmgr("sync", "--max-prune", "0", env=env)
    assert site.levels() == {}

    copy = site.path.rename(tmp_path / "copy")
    assert "there is no key for it" in addonmgr("render", "--addon-path", copy, env=env, code=1).err
