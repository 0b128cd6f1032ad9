"""An object as the lines that a diff compares."""

import yaml

from addonmgr.core.model import Json


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _represent_text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    """As a block, so that one changed line of a config file is one changed line of the diff."""
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


_Dumper.add_representer(str, _represent_text)


def yaml_lines(obj: Json | None) -> list[str]:
    return yaml.dump(obj, Dumper=_Dumper, allow_unicode=True, width=1 << 20).splitlines() if obj else []
