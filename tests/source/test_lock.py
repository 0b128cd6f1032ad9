"""What a node makes of a folder's downloads and their lock."""

import pytest
import yaml

from addonmgr.core.addon.profiles import Selection
from addonmgr.source.directory import DirectoryScanner
from addonmgr.source.settings.lock import Download, Locked, format_lock, parse_lock, sha256
from tests.support.repository import archive, manifest

REPO = "https://charts.example.com"
CHART, NEWER = (Download(REPO, "demo", version) for version in ("1.0.0", "2.0.0"))
URL, OTHER = (Download(f"https://example.com/{version}/deploy.yaml") for version in ("v1", "v2"))
BOM = b"\xef\xbb\xbf"


@pytest.fixture
def app(tmp_path):
    """As `vendor` leaves it."""
    (tmp_path / "addonmgr.yaml").write_text("mode: Reconcile\nnamespace: default\nprofiles: {staging: {}}\n")
    (folder := tmp_path / "app").mkdir()
    settings = {
        "helm": {"repo": REPO, "chart": "demo", "version": "1.0.0"},
        "urls": [URL.url],
        "profiles": {"staging": {"helm": {"version": "2.0.0"}, "urls": [OTHER.url]}},
    }
    (folder / "addonmgr.yaml").write_text(yaml.safe_dump(settings))
    files = {each: archive("demo", each.version) for each in (CHART, NEWER)}
    files |= {URL: manifest("one"), OTHER: manifest("two")}
    for each, data in files.items():
        (folder / each.file).write_bytes(data)
    lock = {each.file: Locked(each.source, sha256(data)) for each, data in files.items()}
    (folder / "addonmgr.lock").write_bytes(format_lock(lock))
    return folder


def scanned(app, *profiles):
    scanner = DirectoryScanner(app.parent)
    scanner.select(Selection(profiles))
    scanner.scan()
    return scanner


def usable(scanner):
    """The chart's version, and the manifests' names."""
    files = scanner.files.values()
    names = [each.name for file in files for each in file.manifests if not each.error]
    return sorted([*names, *(file.version for file in files if file.version)])


def test_another_profiles_downloads_are_no_manifest_and_no_warning(app):
    base, staging = scanned(app), scanned(app, "staging")
    assert (usable(base), usable(staging)) == (["1.0.0", "one"], ["2.0.0", "two"])
    (app / NEWER.file).unlink()
    (app / OTHER.file).write_text("edited: [")
    base.scan([str(app / OTHER.file)])
    assert not (base.problems() or staging.problems() or base.hold()) and usable(base) == ["1.0.0", "one"]


@pytest.mark.parametrize(("download", "name"), [(CHART, "1.0.0"), (URL, "one")])
@pytest.mark.parametrize(
    ("data", "said"),
    [
        (None, "is missing: run `addonmgr vendor`"),
        (b"", "differs from its SHA-256"),
        (manifest("one", a="b"), "differs from its SHA-256"),
    ],
)
def test_a_missing_or_edited_file_is_an_error_until_it_is_back(app, download, name, data, said):
    scanner, path = scanned(app), app / download.file
    before = path.read_bytes()
    path.unlink() if data is None else path.write_bytes(data)
    scanner.scan([str(path)])
    [problem] = scanner.problems()
    assert problem.error and said in problem.message and name not in usable(scanner)
    assert scanner.hold() or (download.chart and scanner.files["app/addonmgr.yaml"].unknown)
    path.write_bytes(before)
    scanner.scan([str(path)])
    assert not scanner.problems() and usable(scanner) == ["1.0.0", "one"]


def test_line_ends_and_a_bom_change_nothing(app):
    for path in (app / URL.file, app / "addonmgr.lock"):
        path.write_bytes(BOM + path.read_bytes().replace(b"\n", b"\r\n"))
    assert not (scanner := scanned(app)).problems() and usable(scanner) == ["1.0.0", "one"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (None, "addonmgr.lock has no entry for"),
        ("", "restore the lock"),
        ("<<<<<<< HEAD\na: b\n=======\n", "restore the lock"),
        ("- a\n", "restore the lock"),
        ("demo-1.0.0.tgz: {source: a}\n", "no entry that `vendor` writes"),
        ("values.yaml: {source: a, sha256: b}\n", "no entry that `vendor` writes"),
    ],
)
def test_without_a_good_lock_nothing_in_the_folder_is_used(app, text, said):
    scanner, path = scanned(app), app / "addonmgr.lock"
    path.unlink() if text is None else path.write_text(text)
    scanner.scan([str(path)])
    assert scanner.problems() and all(said in each.message for each in scanner.problems())
    assert scanner.hold() and not usable(scanner)


def test_a_manifest_that_nothing_names_any_more_is_not_applied(app):
    (app / "addonmgr.yaml").write_text(yaml.safe_dump({"urls": [URL.url]}))
    [problem] = (scanner := scanned(app)).problems()
    assert problem.file == f"app/{OTHER.file}" and "two" not in usable(scanner)


@pytest.mark.parametrize(
    "url", ["https://me:s3cret@example.com/a%20b/..%2Fx.yml?t=s3cret#s3cret", "http://example.com", URL.url]
)
def test_any_url_has_a_name_that_a_lock_takes_and_shows_no_credentials(url):
    download = Download(url)
    lock = {download.file: Locked(download.source, "0" * 64)}
    assert parse_lock(format_lock(lock)) == lock
    assert "s3cret" not in f"{download} {download!r} {lock}"
    assert download.file != Download(url.partition("?")[0] + "?v=2").file
