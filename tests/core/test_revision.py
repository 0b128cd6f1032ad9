import pytest

from addonmgr.core.model import SourceFile
from addonmgr.core.revision import revision_of
from tests.core.values import manifest

A, B = manifest("a"), manifest("b")


def revision(*files, key=b"key"):
    return revision_of([SourceFile(tuple(manifests)) for manifests in files], key)


def login(password):
    return manifest("login", kind="Secret", body=password, sensitive=True)


@pytest.mark.parametrize(
    "files",
    [
        [[B, A]],
        [[B], [A], []],
        [[A], [A, B]],
        [[manifest("a", file="z.yaml", line=9), B]],
        [[A, B, manifest("skipped", mode=None)]],
    ],
)
def test_the_layout_does_not_count(files):
    assert revision(*files) == revision([A, B]) == revision([A, B], key=b"")


@pytest.mark.parametrize("other", [[], [manifest("b", body="v2")], [manifest("b", namespace="elsewhere")]])
def test_what_is_asked_for_does(other):
    assert revision([A, *other]) not in ("", revision([A, B]))


def test_files_that_ask_for_nothing_have_no_revision():
    assert revision() == revision([]) == ""


def test_a_guess_at_a_secret_cannot_be_tested_without_the_key():
    assert revision([login("x")]) not in (revision([login("y")]), revision([login("x")], key=b"guessed"))
    assert revision([login("x")], key=b"") == revision([login("y")], key=b"")
