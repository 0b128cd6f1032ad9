"""Which files each addon is made from, and whether a scan has caught up with them."""

import pytest

from addonmgr.core.addon.file_version import file_version
from addonmgr.core.model import digest
from addonmgr.source.directory import DirectoryScanner
from addonmgr.source.files.reading import NOT_READ
from addonmgr.source.files.vanishing import Vanishing
from tests.source.samples import chart, encrypted, manifest, new_key, scanned, write

CHART_INPUTS = {"app/addonmgr.yaml", *(f"app/chart/{n}.yaml" for n in ("Chart", "values", "templates/a"))}


def short(text):
    return file_version(text.encode(), digest(text.encode()))


def keys(directory):
    return {addon: set(own) for addon, own in directory.inputs.items()}


def unrendered(root, files, **options):
    directory = DirectoryScanner(write(root, files), **options)
    directory.scan()
    return directory


def test_an_addon_has_its_manifests_and_the_settings_over_them(tmp_path):
    files = {
        "addonmgr.yaml": "mode: Reconcile\n",
        "a.yaml": manifest("a"),
        "dns/addonmgr.yaml": "namespace: dns\n",
        "dns/deep/broken.yaml": "[",
        "dns/empty/addonmgr.yaml": "namespace: other\n",
        "dns/log.json": '{"a": 1}\n' * 200,
        "dns/own/addonmgr.yaml": "addon: true\n",
        "dns/own/b.yaml": manifest("b"),
    }
    (tmp_path / "dangling.yaml").symlink_to("nowhere")
    directory = scanned(tmp_path, files)

    def of(*names):
        return {name: short(files[name]) for name in ("addonmgr.yaml", *names)}

    assert not directory.unsettled and directory.inputs == {
        "a.yaml": of("a.yaml"),
        "dangling.yaml": of() | {"dangling.yaml": NOT_READ},
        "dns": of("dns/addonmgr.yaml", "dns/deep/broken.yaml"),
        "dns/own": of("dns/addonmgr.yaml", "dns/own/addonmgr.yaml", "dns/own/b.yaml"),
    }


@pytest.mark.parametrize("walks", [True, False])
def test_only_a_changed_addon_gets_a_new_dict(tmp_path, walks):
    directory = scanned(tmp_path, {f"{name}/a.yaml": manifest(name) for name in "abc"})
    before = directory.inputs
    write(tmp_path, {"a/a.yaml": manifest("a", "# a comment\n")})
    (tmp_path / "c/a.yaml").unlink()
    directory.scan(None if walks else [str(tmp_path / "a/a.yaml"), str(tmp_path / "c/a.yaml")])
    assert directory.inputs["b"] is before["b"] and set(directory.inputs) == {"a", "b"}
    assert before["a"] == {"a/a.yaml": short(manifest("a"))} != directory.inputs["a"]


def test_the_vars_file_counts_for_an_addon_that_substitutes(tmp_path):
    vars_file = write(tmp_path, {"vars.yaml": "A: b\n"}) / "vars.yaml"
    files = {"a/addonmgr.yaml": "substitute: true\n", "a/a.yaml": manifest("a"), "b/b.yaml": manifest("b")}
    directory = unrendered(tmp_path / "addons", files, vars_file=vars_file)
    assert directory.inputs["a"]["--vars-file"] == short("A: b\n") and keys(directory)["b"] == {"b/b.yaml"}
    vars_file.unlink()
    directory.scan()
    assert "--vars-file" not in directory.inputs["a"]


def test_the_admission_directory_has_absolute_keys(tmp_path):
    directory = scanned(tmp_path, {"addonmgr.yaml": "{}", "a.yaml": manifest("a")}, admission=True)
    key = str(tmp_path / "a.yaml")
    assert keys(directory) == {key: {key, str(tmp_path / "addonmgr.yaml")}}


def test_a_chart_that_cannot_be_rendered_has_all_its_inputs(tmp_path):
    directory = unrendered(tmp_path, chart({"a.yaml": manifest("a")}))
    assert keys(directory) == {"app": CHART_INPUTS} and not directory.unsettled
    (tmp_path / "app/chart/0-dangling").symlink_to("nowhere")
    write(tmp_path, {"addonmgr.yaml": "[", "app/chart/values.yaml": "a: b\n"})
    directory.scan()
    assert keys(directory) == {"app": CHART_INPUTS | {"addonmgr.yaml", "app/chart/0-dangling"}}
    assert directory.inputs["app"]["app/chart/values.yaml"] == short("a: b\n") and not directory.unsettled


def test_an_encrypted_file_counts_by_its_ciphertext(tmp_path, programs):
    text = encrypted(manifest("a"), new_key(tmp_path / "key"))
    assert scanned(tmp_path / "addons", {"a.yaml": text}).inputs == {"a.yaml": {"a.yaml": short(text)}}


def test_a_chart_is_unsettled_while_an_input_is_written_or_it_waits_for_quiet(tmp_path):
    directory = unrendered(tmp_path, chart({"a.yaml": manifest("a")}) | {"b.yaml": manifest("b")})
    directory.scan(busy=[str(tmp_path / "app/chart/values.yaml")])
    assert directory.unsettled == {"app"}
    directory.scan()
    assert not directory.unsettled
    directory.renderings.wake = lambda: None
    write(tmp_path, {"app/chart/templates/new.yaml": manifest("new")})
    directory.scan()
    assert directory.unsettled == {"app"} and "app/chart/templates/new.yaml" in directory.inputs["app"]


@pytest.mark.parametrize(("folder", "unsettled"), [("x", {"x"}), (".", {"x", "b.yaml"})])
def test_addons_are_unsettled_while_their_settings_may_return(tmp_path, folder, unsettled):
    files = {f"{folder}/addonmgr.yaml": "namespace: x\n", "x/a.yaml": manifest("a"), "b.yaml": manifest("b")}
    directory = DirectoryScanner(write(tmp_path, files))
    directory.vanishing = Vanishing(patience=60)
    directory.scan()
    (tmp_path / folder / "addonmgr.yaml").unlink()
    directory.scan()
    assert directory.unsettled == unsettled


def test_everything_is_unsettled_while_the_directory_keeps_changing(tmp_path):
    directory, numbers = scanned(tmp_path, {"x/a.yaml": manifest("a")}), iter(range(1000))
    directory.look = lambda *_: write(tmp_path, {f"y/{next(numbers)}.yaml": ""})
    directory.scan()
    assert not directory.settled and directory.unsettled == {"x", "y"}
