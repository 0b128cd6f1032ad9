"""How a chart's files reach helm, with Helm 3 and 4."""

import io
import tarfile

import pytest

from addonmgr.source.directory import DirectoryScanner
from addonmgr.source.render import helm
from tests.source.samples import chart, manifest, write

pytestmark = [
    pytest.mark.usefixtures("programs"),
    pytest.mark.parametrize("programs", ["3", "4"], indirect=True),
]

KEY = "app/addonmgr.yaml"


def packed(files, name="sub"):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for path, text in ({"Chart.yaml": f"apiVersion: v2\nname: {name}\nversion: 1.0.0\n"} | files).items():
            content = text if isinstance(text, bytes) else text.encode()
            member = tarfile.TarInfo(f"{name}/{path}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


def read(root, files):
    return DirectoryScanner(write(root, files), renders_charts=False).scan()[KEY]


def test_every_template_sees_the_revision_and_nothing_else_changes(tmp_path):
    def shows(name):
        return manifest(
            name, "data: {n: 'is {{ .Release.Revision }}', t: '{{ typeOf .Release.Revision }}'}\n"
        )

    inner = packed({"templates/z/z/z.yaml": shows("deepest")}, "inner")
    files = {
        "a.yaml": shows("a"),
        "hook.yaml": shows("hook").replace(
            "metadata:", "metadata:\n  annotations: {helm.sh/hook: pre-upgrade}"
        ),
        "tpl.yaml": manifest("tpl", """data: {n: 'is {{ tpl "{{ .Release.Revision }}" . }}'}\n"""),
        "crds/c.yaml": manifest("c"),
        "charts/sub-1.0.0.tgz": packed({"templates/b.yaml": shows("b"), "charts/inner-1.0.0.tgz": inner}),
    }
    found = read(tmp_path, chart(files)).chart
    first = helm.template(found, upgrade=True)
    assert first.count(b"'is 1'") == 5
    assert helm.template(found, upgrade=True, revision=12) == first.replace(b"'is 1'", b"'is 12'")
