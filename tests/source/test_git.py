import pytest

from addonmgr.source.git import commit_of, export
from addonmgr.source.interface import Failed
from tests.source.samples import write
from tests.support.git import commit, git


def test_the_commit_of_a_directory(tmp_path):
    files = {"addons/a.yaml": "a", "other/b": "b", "ignored/deep/c": "c", ".gitignore": "ignored\n*.swp"}
    assert commit_of(write(tmp_path, files) / "addons") == ""
    head = commit(tmp_path)
    write(tmp_path, {"other/b": "changed", "addons/.a.swp": "", "untracked/a.yaml": "a"})
    assert commit_of(tmp_path / "addons") == head
    assert [commit_of(tmp_path / name) for name in ("ignored", "ignored/deep", "untracked", "none")] == [
        ""
    ] * 4
    write(tmp_path, {"addons/new.yaml": "b"})
    assert commit_of(tmp_path / "addons") == f"{head}-dirty"


def test_a_revision_is_exported_as_a_checkout_has_it(tmp_path, monkeypatch):
    top = write(
        tmp_path / "top", {"k8s/add*ons/a.yaml": "old", "shared/b.yaml": "b", "far/c.yaml": "c", "big": ""}
    )
    write(top, {".gitattributes": "*.yaml export-ignore"})
    (top / "k8s/add*ons/link").symlink_to("../../shared")
    (top / "shared/c.yaml").symlink_to("../far/c.yaml")
    commit(top)
    write(top, {"k8s/add*ons/a.yaml": "new"})
    git(top, "add", "-A")
    status = git(top, "status", "--porcelain")
    (into := tmp_path / "into").mkdir()
    monkeypatch.setenv("GIT_INDEX_FILE", ".git/index")

    addons, outside = export("HEAD", [top / "k8s/add*ons", tmp_path / "outside"], into)

    assert [(addons / name).read_text() for name in ("a.yaml", "link/b.yaml", "link/c.yaml")] == [
        "old",
        "b",
        "c",
    ]
    assert outside == tmp_path / "outside" and not (addons / "../../big").exists()
    assert git(top, "status", "--porcelain") == status


@pytest.mark.parametrize("revision", ["nonsense", "--output=x", "HEAD:a"])
def test_what_is_no_revision(tmp_path, revision):
    commit(write(tmp_path, {"a": ""}))
    with pytest.raises(Failed, match="neither a directory nor a revision"):
        export(revision, [tmp_path], tmp_path)
