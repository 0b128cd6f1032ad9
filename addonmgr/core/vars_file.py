"""Once a set has used a vars file, whoever lacks one must not apply the folders that substitute."""

from collections.abc import Iterator, Mapping

from addonmgr.core.block import Block, BlockKind
from addonmgr.core.model import Problem, SourceFile

_MESSAGE = (
    "withheld, as it substitutes variables and this set has used a vars file; "
    "pass this cluster's with --vars-file"
)


class VarsGuard:
    def __init__(self) -> None:
        self._is_needed = False
        self._files: dict[str, SourceFile] = {}

    def take(self, changes: Mapping[str, SourceFile | None]) -> dict[str, SourceFile | None]:
        for path, file in changes.items():
            self._files.pop(path, None)
            if file and file.substitutes:
                self._files[path] = file
        return {path: self._shown(path) if path in self._files else file for path, file in changes.items()}

    def review(self, *, is_needed: bool) -> dict[str, SourceFile | None]:
        """The files that are now to be read differently."""
        was_needed, self._is_needed = self._is_needed, is_needed
        return {path: self._shown(path) for path in self._files} if is_needed != was_needed else {}

    def problems(self) -> Iterator[Problem]:
        addons = {file.addon for file in self._files.values()} if self._is_needed else ()
        return (Problem(addon, 0, _MESSAGE) for addon in sorted(addons))

    def _shown(self, path: str) -> SourceFile:
        """Not even the objects' names are known, since those may hold variables too."""
        file, problem = self._files[path], Problem(path, 0, _MESSAGE)
        withheld = SourceFile(
            problems=(problem,),
            doubt=Block(BlockKind.SETTINGS, "needs the vars file", file.addon),
            unknown=True,
            addon=file.addon,
            covers=file.covers,
        )
        return withheld if self._is_needed else file
