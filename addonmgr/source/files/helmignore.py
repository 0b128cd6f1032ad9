"""Which files of a chart's folder Helm ignores. The rules look like git's, and are not."""

import re
from dataclasses import dataclass
from typing import NamedTuple

HELMIGNORE = ".helmignore"

_ALWAYS = "templates/.?*"
_MEMBER = r"(?:\\.|[^-\]\\])"
_RANGE = re.compile(rf"({_MEMBER})(?:-({_MEMBER}))?")
_TERM = re.compile(rf"\[(?P<negated>\^?+)(?P<ranges>(?:{_MEMBER}(?:-{_MEMBER})?)++)\]|\\.|[^\[\\]")


class _Rule(NamedTuple):
    pattern: re.Pattern[str]
    is_negated: bool
    is_for_folders: bool
    is_for_paths: bool

    def ignores(self, path: str, is_folder: bool) -> bool:
        """A rule with `!` takes nothing back: it ignores all that it does not match."""
        subject = path if self.is_for_paths else path.rpartition("/")[2]
        matches = (is_folder or not self.is_for_folders) and bool(self.pattern.fullmatch(subject))
        return matches != self.is_negated


@dataclass(frozen=True, slots=True)
class HelmIgnore:
    """Only the top chart's file counts, and it counts for unpacked subcharts too."""

    rules: tuple[_Rule, ...]

    @classmethod
    def parse(cls, data: bytes) -> "HelmIgnore":
        """Raises ValueError, with the line."""
        lines = [*data.decode("utf-8-sig", errors="surrogateescape").split("\n"), _ALWAYS]
        rules = []
        for number, line in enumerate(map(str.strip, lines), 1):
            try:
                rules += [_rule(line)] if line and not line.startswith("#") else []
            except ValueError as error:
                raise ValueError(f"{HELMIGNORE}:{number}: {error}") from None
        return cls(tuple(rules))

    def ignores(self, path: str, *, is_folder: bool = False) -> bool:
        """The path starts at the chart's folder."""
        while path:
            if any(rule.ignores(path, is_folder) for rule in self.rules):
                return True
            path, is_folder = path.rpartition("/")[0], True
        return False


def _rule(line: str) -> _Rule:
    if "**" in line:
        raise ValueError("Helm does not support **: write a name without a slash to match it at any depth")
    glob = line.removeprefix("!").removesuffix("/")
    return _Rule(_compile(glob.removeprefix("/")), line.startswith("!"), line.endswith("/"), "/" in glob)


def _compile(glob: str) -> re.Pattern[str]:
    """As Go's filepath.Match reads it. fnmatch differs in `/`, `\\`, `[^` and `[!`."""
    chunks, at = [""], 0
    while at < len(glob):
        if not (term := _TERM.match(glob, at)):
            raise ValueError("Helm cannot read this pattern: close its [, or write \\[ for the character")
        at = term.end()
        if term[0] == "*":
            chunks.append("")
        elif term["ranges"]:
            ends = ((low[-1], (high or low)[-1]) for low, high in _RANGE.findall(term["ranges"]))
            ranges = "".join(f"{re.escape(low)}-{re.escape(high)}" for low, high in ends if low <= high)
            chunks[-1] += f"[{term['negated']}{ranges}]" if ranges else "." if term["negated"] else "(?!)"
        else:
            chunks[-1] += "[^/]" if term[0] == "?" else re.escape(term[0][-1])
    # Go never goes back on a `*` either, so that many of them cost no time.
    first, *rest = chunks
    middle = "".join(f"(?>[^/]*?{chunk})" for chunk in rest[:-1])
    return re.compile(first + middle + "".join(f"[^/]*{chunk}" for chunk in rest[-1:]), re.DOTALL)
