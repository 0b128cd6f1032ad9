"""The first half of the engine's path, which needs no cluster."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from addonmgr.core.addon.profiles import Selection
from addonmgr.core.model import Manifest, Problem, Ref, SourceFile, within
from addonmgr.core.object.catalog import Catalog, Desired
from addonmgr.core.object.grouping import as_problem, folded
from addonmgr.core.object.outcome import State
from addonmgr.engine.offline.kinds import CLUSTER_SCOPED, built_in
from addonmgr.engine.offline.loader import Loader, RenderCache, RenderedChart
from addonmgr.source.directory import DirectoryScanner, directories
from addonmgr.source.render.helm import OFFLINE_VERSION, Cluster

Install = Callable[[Sequence[Manifest]], Cluster]
"""Gives these CRDs to a server, and says how helm reaches that."""

_ROUNDS = 4
"""A chart may render a CRD because it sees another chart's."""


@dataclass(frozen=True)
class Contents:
    """What the directories ask for, with each chart rendered as if for a cluster that has only their CRDs."""

    objects: list[Desired]
    """Those that would be sent."""
    hooks: list[Desired]
    problems: list[Problem]
    files: dict[str, SourceFile]
    declared: list[Ref]
    """Also those that are skipped or withheld."""
    inputs: Mapping[str, Mapping[str, str]]
    """By addon, the digest of each of its files."""
    release: int | None
    is_paused: Callable[[str], bool]
    """Whether a path lies in a paused folder, until the checkout is read again."""
    charts: Mapping[str, RenderedChart]
    """By release."""
    encrypted: Mapping[str, Mapping[str, bytes]]
    """By source, its encrypted files."""
    sealed: Set[str]
    """The sources with such a file that no key has opened."""

    @property
    def stood_in(self) -> list[str]:
        """The sources that were read with stand-ins."""
        return sorted(key for key in self.sealed if not self.files[key].locked)

    @property
    def addons(self) -> set[str]:
        return {file.addon for file in self.files.values()}

    def addon_at(self, path: str) -> str:
        if path in self.files:
            return self.files[path].addon
        return max((name for name in self.addons if within(f"{path}/", name)), key=len, default="")

    def only(self, addon: str) -> Self:
        return replace(
            self,
            objects=[want for want in self.objects if want.manifest.addon == addon],
            hooks=[want for want in self.hooks if want.manifest.addon == addon],
            problems=[each for each in self.problems if self.addon_at(each.file) in ("", addon)],
        )


class Checkout:
    """The directories, to be read under any profiles. What those have in common is read once."""

    def __init__(
        self,
        addon_path: str | Path,
        admission_path: str | Path | None = None,
        vars_file: str | Path | None = None,
        kube_version: str | None = None,
        *,
        stands_in: bool = False,
        is_running: bool = False,
        cache: RenderCache | None = None,
    ) -> None:
        """With `stands_in`, made-up values take the place of those that there is no key for.

        `is_running` says that a cluster has these charts already, so they are rendered as upgrades."""
        self.path, self.version = Path(addon_path), kube_version or OFFLINE_VERSION
        self.loader = Loader(stands_in, is_running, {} if cache is None else cache)
        others = (Path(each) if each else None for each in (admission_path, vars_file))
        self.scanners = directories(self.path, *others)
        for each in self.scanners:
            each.renderings.load = self.loader

    def read(
        self,
        profiles: Sequence[str] = (),
        earlier: Mapping[str, RenderedChart] = {},
        install: Install | None = None,
    ) -> Contents:
        """A chart keeps the generated values of its release's `earlier` rendering."""
        for each in self.scanners:
            each.select(Selection(tuple(profiles)))
            each.scan()
        apis = [name for api, kind, _ in built_in(self.version) for name in (api, f"{api}/{kind}")]
        for _ in range(_ROUNDS):
            files = self._files()
            crds = self.loader.crds(files, for_charts=not install)
            cluster = install(crds) if install else Cluster(self.version, apis)
            if not (changed := self.loader.show(files, cluster, crds, earlier)):
                break
            for each in self.scanners:
                each.renderings.reload(changed)
                each.scan(())
        return self._contents()

    def _files(self) -> dict[str, SourceFile]:
        return {key: file for each in self.scanners for key, file in each.files.items()}

    def _contents(self) -> Contents:
        catalog, files, loader = Catalog(default_namespace=""), self._files(), self.loader
        catalog.learn_scopes(CLUSTER_SCOPED)
        catalog.update({path: file.manifests for path, file in files.items()})
        wanted = sorted(filter(None, map(catalog.desired, catalog)), key=lambda want: want.manifest.file)
        hooks = [Desired(catalog.locate(e.manifest), e.manifest) for f in files.values() for e in f.hooks]
        return Contents(
            [want for want in wanted if not want.problem],
            [want for want in hooks if not want.problem],
            _problems(self.scanners, [*wanted, *hooks]),
            files,
            list(catalog),
            {addon: inputs for each in self.scanners for addon, inputs in each.inputs.items()},
            self.scanners[0].release,
            self.scanners[0].paused,
            {made.rendering.release: made for key, made in loader.made.items() if key in files},
            {key: each for key, each in loader.encrypted.items() if key in files},
            loader.sealed & files.keys(),
        )


def _problems(scanners: Sequence[DirectoryScanner], wanted: Sequence[Desired]) -> list[Problem]:
    left_out = [
        want.outcome(State.FAILED if p.error else State.SKIPPED, p.message)._replace(block=want.block)
        for want in wanted
        if (p := want.problem)
    ]
    problems, rest = folded(list(dict.fromkeys(p for each in scanners for p in each.problems())), left_out)
    return sorted([*problems, *(as_problem(each, error=each.state is State.FAILED) for each in rest)])


def without_key(contents: Contents) -> list[Problem]:
    """Its problems as CI sees them, which has no key: what is encrypted gives a warning."""
    locked = {problem for file in contents.files.values() if file.locked for problem in file.problems}
    return [
        replace(each, message=f"not checked, as {each.message}", error=False) if each in locked else each
        for each in contents.problems
    ]
