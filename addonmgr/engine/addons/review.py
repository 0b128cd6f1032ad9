"""One look at the addons here that may differ from the cluster's: which are taken, and why not."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from addonmgr.core.addon.behind import Proposal, ThisNode, behind, why_behind
from addonmgr.core.addon.state import Copy, SetState
from addonmgr.core.addon.take import in_folder
from addonmgr.core.addon.value import Addon
from addonmgr.core.block import Block, BlockKind
from addonmgr.core.model import Manifest, Problem, Ref, overlaps, within
from addonmgr.engine.addons.case import Case, out_of_scope
from addonmgr.engine.addons.directory import Directory
from addonmgr.engine.addons.removals import Removals
from addonmgr.engine.addons.running import Running
from addonmgr.engine.addons.taking import digest_of, marks_of
from addonmgr.source.build import Built, build, withheld
from addonmgr.store.inventory import Inventory
from addonmgr.store.leases import Unsaved

LARGEST = 64 << 20


@dataclass(eq=False)
class Review:
    state: SetState
    me: ThisNode
    directory: Directory
    running: Running
    removals: Removals
    inventory: Inventory
    unsaved: Mapping[str, Unsaved]
    copy_of: Callable[[str, str], Copy]
    """From an addon's name in the cluster and the digest of its files here."""
    cases: dict[str, Case] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)

    def open(self, names: Collection[str]) -> None:
        """Names in the directory and in the cluster alike."""
        built = {name: self._build(name) for name in sorted(names) if name in self.directory.addons}
        for local, each in built.items():
            name = self._former_name(local, each) or local
            self.cases[name] = self._case(name, local, each)
        for name in sorted(set(names) - built.keys() - self.cases.keys()):
            self.cases[name] = self._case(name, name, Built())
        for case in self.cases.values():
            case.block = None if case.is_current else self._own_block(case)
        self.problems += self.running.catalog.unused_copies()

    def leave_out(self, only: str) -> None:
        for case in self.cases.values():
            if only not in (case.name, case.local) and not case.is_current:
                case.block = out_of_scope(case.local)

    def check_neighbours(self) -> None:
        """A change must also pass for each addon that it takes an object from, or depends on."""
        while blocked := [
            (case, block)
            for case in self.cases.values()
            if not (case.block or case.is_current) and (block := next(self._neighbours_blocks(case), None))
        ]:
            for case, block in blocked:
                case.block = block

    def unknown(self, *, behind_too: bool) -> Block | None:
        """A source that could hold any object. The files of the wanted revision are known to hold its own."""
        known = {
            c.local for c in self.cases.values() if c.is_current or (c.files_are_behind and not behind_too)
        }
        whole = {c.local for c in self.cases.values() if not (c.built.addon and c.built.addon.is_partial)}
        doubts = [(path, f.doubt) for path, f in self.directory.doubts() if f.unknown and f.doubt]
        doubts = [(path, doubt) for path, doubt in doubts if path not in self.directory.waits]
        errors = (each.file for each in self.problems if each.error)
        doubts += [(path, Block(BlockKind.UNREADABLE, "cannot be used", path)) for path in errors]
        for path, block in self.directory.waits.items():
            doubts.append((path, block._replace(message=f"has to wait ({block.message})")))
        for path, doubt in doubts:
            if doubt.kind is not BlockKind.PENDING and self.directory.addon_at(path) not in known & whole:
                reason = "and may hold it now; nothing is pruned until its objects are known"
                return doubt._replace(message=f"{path} {doubt.message} {reason}")
        return None

    @cached_property
    def _errors(self) -> dict[str, dict[str, Block]]:
        """By addon and file."""
        errors: dict[str, dict[str, Block]] = {}
        for problem in self.directory.problems():
            if problem.error and (name := self.directory.addon_at(problem.file)):
                errors.setdefault(name, {}).setdefault(problem.file, withheld(problem.file, problem.line))
        return errors

    def _build(self, name: str) -> Built:
        directory, files = self.directory, self.directory.addons[name]
        if name in directory.reading.unsettled:
            return Built(None, {name: Block(BlockKind.PENDING, f"the files of {name} are not all read yet")})
        blocks = dict(self._errors.get(name, {}))
        for path, file in files.items():
            if block := directory.waits.get(path):
                blocks[path] = block
            elif file.unknown and file.doubt:
                is_pending = file.doubt.kind is BlockKind.PENDING
                doubt = file.doubt._replace(
                    kind=BlockKind.FOUNDATIONS, message=f"{path} {file.doubt.message}"
                )
                blocks.setdefault(
                    path, doubt if is_pending else withheld(file.doubt.file or path, file.doubt.line)
                )
        if sum(len(each.content) for file in files.values() for each in file.manifests) > LARGEST:
            error = f"its manifests are more than {LARGEST >> 20} MiB, too much to store: split the addon"
            self.problems.append(Problem(name, 0, error))
            return Built(None, {name: withheld(name)})
        cut = dict(self._cut_files(name))

        def why_not(manifest: Manifest) -> Block | None:
            return cut.get(manifest.file) or directory.catalog.why_not(manifest)

        inputs, wanted = directory.reading.inputs.get(name, {}), self.running.wanted.get(name)
        return build(
            name,
            files,
            inputs,
            self.state.key,
            blocks=blocks | cut,
            why_not=why_not,
            wanted=wanted,
            in_effect=self.running.in_effect(name),
        )

    def _cut_files(self, name: str) -> Iterator[tuple[str, Block]]:
        """The file says where it ends. Only the cluster says whether it has lost objects."""
        suspects = {path for path, file in self.directory.addons[name].items() if file.may_be_cut}
        lacking = sorted(self.removals.by_addon.get(name, ())) if suspects else ()
        lost = {self.removals.file_of(ref): ref for ref in lacking}
        for path in sorted(suspects & lost.keys()):
            error = (
                "it looks cut off, as by a full disk: its size is a multiple of 4,096 bytes, its last line "
                f"does not end, and it has lost {lost[path]}; "
                "copy it again, or add a final newline to confirm it"
            )
            self.problems.append(Problem(path, 0, error))
            yield path, Block(BlockKind.SETTINGS, "withheld, as its file looks cut off", path)

    def _owners(self, ref: Ref) -> list[str]:
        if claims := self.running.wanted_catalog.claims(ref):
            return [each.addon for each in claims]
        record = None if ref in self.state.dropped else self.inventory.get(ref)
        return [self.running.addon_of(record)] if record else []

    def _former_name(self, local: str, built: Built) -> str:
        """A new addon with the objects or the chart of one whose folder has gone is that one, renamed."""
        if not built.addon or self.state.addon(local).wanted or local in self.removals.by_addon:
            return ""
        refs = map(self.directory.catalog.locate, built.addon.objects) if self.state.addons else ()
        owners = Counter(owner for ref in refs for owner in self._owners(ref))
        releases = (self.state.releases.get(chart.release) for chart in built.addon.charts)
        owners.update(self.state.name_now(release.addon) for release in releases if release)
        gone = (n for n, _ in owners.most_common() if n not in self.directory.addons and n not in self.cases)
        return "" if local in owners else next((name for name in gone if name in self.state.addons), "")

    def _case(self, name: str, local: str, built: Built) -> Case:
        directory, catalog, stored = self.directory, self.directory.catalog, self.state.addon(name)
        inputs, addon, wanted = (
            directory.reading.inputs.get(local, {}),
            built.addon,
            self.running.wanted.get(name),
        )
        lacking = sorted(self.removals.by_addon.get(name, ()))
        copy = self.copy_of(name, digest_of(inputs.items()))
        case = Case(name, local, stored, wanted, inputs, copy, built, lacking=dict.fromkeys(lacking))
        revision = stored.stored(stored.wanted)
        if revision and addon and not built.blocks:
            case.is_current = addon.revision == revision.revision
        elif revision and built.blocks:
            # A node that cannot build the files of the wanted revision has them all the same.
            is_same = addon and addon.revision == revision.revision
            case.is_current = bool(is_same) if revision.is_partial else inputs == stored.inputs
        else:
            case.is_current = not (revision or addon or built.blocks or lacking or directory.hold)
        if case.is_current and revision and not revision.is_partial and built.blocks:
            case.built = built._replace(addon=None)
        if self.is_contested(case) and not self.unsaved[case.name].is_command:
            case.is_current = False
        if addon and not case.is_current:
            new = (each for each in addon.objects if not (wanted and wanted.has(each)))
            case.changed = {catalog.locate(each): each for each in new if not self._is_offer(name, each)}
        if wanted and not case.is_current and directory.addons:
            case.moved = list(self._moved(case, wanted))
        return case

    def _is_offer(self, name: str, manifest: Manifest) -> bool:
        """A copy from crds/ takes nothing from another addon that has the CRD, and undoes nothing of it."""
        ref = self.directory.catalog.locate(manifest) if manifest.is_from_crds else None
        return bool(ref and any(each.addon != name for each in self.running.wanted_catalog.claims(ref)))

    def _moved(self, case: Case, wanted: Addon) -> Iterator[Ref]:
        """What another addon wants already does not hurry a removal."""
        addon, catalog = case.built.addon, self.directory.catalog
        for each in wanted.objects:
            if not (addon and addon.find(each.digest, each.namespace)):
                ref = catalog.locate(each)
                homes = {claim.addon for claim in catalog.claims(ref) if claim.mode}
                if (
                    homes
                    and case.local not in homes
                    and not (case.lacking and homes <= set(self._owners(ref)))
                ):
                    yield ref

    def is_contested(self, case: Case) -> bool:
        """A node has applied another revision than the stored one, while Secrets were refused."""
        return case.name in self.unsaved and self.unsaved[case.name].serial >= case.stored.serial

    def _own_block(self, case: Case) -> Block | None:
        addon, block, me = case.built.addon, case.built.block, self.me
        if not case.inputs and self.directory.hold and not case.moved:
            return Block(BlockKind.DIRECTORY, self.directory.hold)
        if self.is_contested(case) and not me.authoritative:
            note = self.unsaved[case.name]
            is_noted = note.files == case.copy.files
            if is_noted if note.is_command else not (is_noted or note.node == me.node):
                case.files_are_behind = behind(note.words(case.name))
        inputs = {**in_folder(case.inputs, case.local, case.name), **case.inputs}
        proposal = Proposal(case.name, case.copy, inputs)
        case.files_are_behind = case.files_are_behind or why_behind(self.state, proposal, me)
        if case.files_are_behind:
            return case.files_are_behind
        may_be_partial = not case.stored.is_installed or (block and block.kind is BlockKind.FOUNDATIONS)
        if block and not (addon and may_be_partial and addon.revision != case.stored.wanted):
            return block
        lacks = [ref for ref in case.lacking if ref in self.running.wanted_catalog or not case.stored.wanted]
        return why_behind(self.state, proposal._replace(marks=marks_of(case), lacks=lacks + case.moved), me)

    def _neighbours_blocks(self, case: Case) -> Iterator[Block]:
        for ref, manifest in case.changed.items():
            for claim in self.running.wanted_catalog.claims(ref):
                if (donor := self.cases.get(claim.addon)) and donor is not case and not claim.is_from_crds:
                    is_shared = any(e.addon == donor.local for e in self.directory.catalog.claims(ref))
                    if not (is_shared and claim.digest == manifest.digest):
                        yield from _donors_block(donor, claim)
        stored = case.built.addon and case.stored.target and case.stored.stored(case.built.addon.revision)
        changed = () if stored and stored.has_run else case.changed.values()
        for folder in sorted({folder for each in changed for folder in each.policy.depends_on}):
            if block := self.held_up(folder, case.local):
                yield block

    def around(self, folder: str) -> list[Case]:
        return [case for case in self.cases.values() if overlaps(case.local, folder)]

    def held_up(self, folder: str, dependent: str) -> Block | None:
        """Why the files of a folder in another addon have yet to be taken."""
        for case in self.around(folder):
            if case.local == dependent:
                continue
            inside = (block for path, block in case.built.blocks.items() if within(path, folder))
            block = case.block or (next(inside, None) if case.built.addon else None)
            if block and not block.is_about_other_nodes:
                kind = BlockKind.PENDING if block.kind is BlockKind.PENDING else BlockKind.DEPENDENCY
                why = f"{block.file} has an error" if block.file else block.message
                return Block(kind, f"it depends on {folder}, where {why}")
        return None


def _donors_block(donor: Case, claim: Manifest) -> Iterator[Block]:
    block = donor.block or donor.built.block
    if block and (block.is_about_other_nodes or block.kind in (BlockKind.PENDING, BlockKind.OUT_OF_SCOPE)):
        yield block
    elif block and not donor.is_current:
        yield Block(BlockKind.INVALID, f"{claim.file} defined it too, and is broken; mend or remove that")
