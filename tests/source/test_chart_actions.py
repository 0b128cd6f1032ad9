"""What a chart calls is told from its template actions."""

import pytest

from addonmgr.source.directory import DirectoryScanner
from tests.source.samples import chart, manifest, write

LOOKUP = 'lookup "v1" "Secret" "a" "b"'


@pytest.mark.parametrize(
    ("name", "text", "looks_up"),
    [
        ("a.yaml", f"{{{{ {LOOKUP} }}}}", True),
        ("a.yaml", f"{{{{- $found :=\n  {LOOKUP}\n-}}}}", True),
        ("a.yaml", f'{{{{ printf "}}}}\\"}}}}" ({LOOKUP}) }}}}', True),
        ("a.yaml", f"{{{{ printf `}}}}\n` ({LOOKUP}) }}}}", True),
        ("a.yaml", f'{{{{/* a lone " or ` */}}}} {{{{ {LOOKUP} }}}}', True),
        ("files/for-tpl.txt", f"{{{{ {LOOKUP} }}}}", True),
        ("files/for-tpl.json", '{"a": "{{ lookup \\"v1\\" \\"Secret\\" \\"a\\" \\"b\\" }}"}', True),
        ("crds/a.yaml", f"description: {LOOKUP}", False),
        ("a.yaml", f"{{{{ .Values.a }}}}\n# {LOOKUP}\n{{{{ .Values.b }}}}", False),
    ],
)
def test_only_what_stands_in_an_action_can_be_called(name, text, looks_up, tmp_path):
    files = chart({"other.yaml": manifest("other"), name: text})
    assert DirectoryScanner(write(tmp_path, files)).scan()["app/addonmgr.yaml"].chart.looks_up is looks_up
