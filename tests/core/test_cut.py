import pytest

from addonmgr.core.cut import CutFiles
from addonmgr.core.model import SourceFile
from addonmgr.core.object.catalog import Catalog
from tests.core.values import RECORD, REF, manifest

LOST = REF._replace(name="lost")
SUSPECT = SourceFile((manifest(),), may_be_cut=True)


def read(catalog, cut_files, changes, record=RECORD):
    catalog.update(changes)
    cut_files.take(changes)
    catalog.update(cut_files.review(lambda: [(REF, RECORD), (LOST, record)]))
    is_cut = bool(list(cut_files.problems()))
    assert is_cut == bool(catalog.desired(REF).problem) == bool(catalog.doubt("a.yaml"))
    return is_cut


@pytest.mark.parametrize(
    ("changes", "record", "is_cut"),
    [
        ({"a.yaml": SUSPECT}, RECORD, True),
        ({"a.yaml": SourceFile((manifest(),))}, RECORD, False),
        ({"a.yaml": SUSPECT}, RECORD._replace(file="b.yaml"), False),
        ({"a.yaml": SUSPECT}, RECORD._replace(released=True), False),
    ],
)
def test_a_suspect_file_is_withheld_only_if_it_has_lost_an_object(changes, record, is_cut):
    catalog = Catalog("default")
    assert read(catalog, CutFiles(catalog), changes, record) == is_cut


@pytest.mark.parametrize(
    "mended",
    [{"a.yaml": SourceFile((manifest(),))}, {"b.yaml": SourceFile((manifest("lost", file="b.yaml"),))}],
)
def test_a_final_newline_ends_the_error_and_so_does_finding_the_object_elsewhere(mended):
    catalog = Catalog("default")
    cut_files = CutFiles(catalog)
    assert read(catalog, cut_files, {"a.yaml": SUSPECT})
    assert not read(catalog, cut_files, mended)
