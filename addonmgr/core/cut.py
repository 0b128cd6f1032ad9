"""Files that a full disk may have cut short, although they still parse."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from addonmgr.core.block import Block, BlockKind
from addonmgr.core.model import Problem, Ref, SourceFile
from addonmgr.core.object.catalog import Catalog
from addonmgr.core.object.record import Record

Changes = dict[str, SourceFile | None]


class CutFiles:
    """The file says where it ends. Only the inventory says whether it has lost objects."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._suspects: dict[str, SourceFile] = {}
        self._errors: dict[str, str] = {}
        self._is_reviewed = True

    def take(self, changes: Mapping[str, SourceFile | None]) -> None:
        for path, file in changes.items():
            self._suspects.pop(path, None)
            self._errors.pop(path, None)
            if file and file.may_be_cut:
                self._suspects[path] = file
            self._is_reviewed = not self._suspects

    def recheck(self) -> None:
        self._is_reviewed = not self._suspects

    def review(self, records: Callable[[], Iterable[tuple[Ref, Record]]]) -> Changes:
        """The files that are now to be read differently."""
        if self._is_reviewed:
            return {}
        self._is_reviewed = True
        lost = {
            record.file: ref
            for ref, record in records()
            if record.file in self._suspects and ref not in self._catalog and not record.released
        }
        before, self._errors = self._errors, {path: _error(ref) for path, ref in lost.items()}
        return {
            path: _withheld(path, file, self._errors[path]) if path in lost else file
            for path, file in self._suspects.items()
            if before.get(path) != self._errors.get(path)
        }

    def problems(self) -> Iterator[Problem]:
        return (Problem(path, 0, error) for path, error in self._errors.items())


def _error(lost: Ref) -> str:
    return (
        "it looks cut off, as by a full disk: its size is a multiple of 4,096 bytes, its last line does not "
        f"end, and it has lost {lost}; copy it again, or add a final newline to confirm it"
    )


def _withheld(path: str, file: SourceFile, error: str) -> SourceFile:
    block = Block(BlockKind.SETTINGS, "withheld, as its file looks cut off", path)
    return replace(
        file,
        manifests=tuple(replace(manifest, error=block) for manifest in file.manifests),
        problems=(Problem("", 0, error),),
        doubt=block._replace(message="looks cut off"),
        unknown=True,
    )
