"""An addon as a value: all that it asks for, whichever source made it."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from addonmgr.core.model import Hook, Manifest, Policy, Ref, Rendering, short_hash

_DEFAULT_POLICY = Policy()


@dataclass(frozen=True)
class Addon:
    name: str
    revision: str
    """A hash of all that it asks for. File names, order and formatting do not count."""
    outline: str = ""
    """A hash of its plain manifests and its charts' render keys, which outlasts a change of settings."""
    version: str = ""
    objects: tuple[Manifest, ...] = ()
    hooks: tuple[Hook, ...] = ()
    """In the order in which they run."""
    charts: tuple[Rendering, ...] = ()
    inputs: Mapping[str, str] = field(default_factory=dict)
    """The digest of each input file."""
    is_partial: bool = False
    """A first install lacks what has an error. Any revision may lack a chart that waits for the rest."""

    @cached_property
    def layout(self) -> str:
        """Tells apart two values of one revision. A blank file keeps the objects that it is known to hold."""
        places = sorted(f"{each.file} {each.kind}/{each.name}" for each in self.objects)
        return short_hash("\n".join([f"{self.name} {self.is_partial}", *places]))

    @cached_property
    def _by_digest(self) -> dict[tuple[str, str], Manifest]:
        return {(each.digest, each.namespace): each for each in self.objects}

    @cached_property
    def _by_declared_digest(self) -> dict[tuple[str, str], Manifest]:
        stamped = (each for each in self.objects if each.policy.restarts_on_change)
        return {(declared_digest(each.digest), each.namespace): each for each in stamped}

    def find(self, digest: str, namespace: str) -> Manifest | None:
        return self._by_digest.get((digest, namespace)) or self._by_digest.get((digest, ""))

    @cached_property
    def _in_any_namespace(self) -> dict[str, Manifest]:
        return {each.digest: each for each in self.objects}

    def applied_as(self, ref: Ref, digest: str) -> Manifest | None:
        """A cluster-scoped object's manifest may have its folder's namespace."""
        return self.find(digest, ref.namespace) if ref.namespace else self._in_any_namespace.get(digest)

    def has(self, manifest: Manifest) -> bool:
        """With the same content and settings, in whatever file. It may be yet to get its stamp."""
        key = manifest.digest, manifest.namespace
        mine = self._by_digest.get(key) or self._by_declared_digest.get(key)
        return bool(mine and (mine.policy, mine.admission) == (manifest.policy, manifest.admission))

    def covers(self, other: "Addon") -> bool:
        """Whether the other asks for nothing that this does not, so that taking it would only remove."""
        return (
            all(map(self.has, other.objects))
            and {each.key for each in other.charts} <= {each.key for each in self.charts}
            and set(map(_hook_words, other.hooks)) <= set(map(_hook_words, self.hooks))
        )

    def hooks_of(self, chart: Rendering, event: str) -> list[Hook]:
        """The event may be two, as in `post-install,post-upgrade`."""
        events = event.split(",")
        return [e for e in self.hooks if e.manifest.file == chart.file and not e.events.isdisjoint(events)]


def stamped_digest(digest: str, stamp: str) -> str:
    """Of a workload once `restartOnChange` has added this stamp to it."""
    return f"{declared_digest(digest)}+{short_hash(stamp)}"


def declared_digest(digest: str) -> str:
    """Of the manifest as its file has it, with no stamp."""
    return digest.partition("+")[0]


def hashes(
    objects: Collection[Manifest], hooks: Iterable[Hook], charts: Collection[Rendering], key: bytes
) -> tuple[str, str]:
    """The revision and the outline. For plain manifests with no settings they are the same.

    Secret input is hashed with the set's key, so that the result confirms no guess. Until the set
    has a key, such input is left out. A chart's values often hold a password, so all of it counts as secret.
    """
    rendered = {chart.file for chart in charts}
    outline = {("chart ", chart.key) for chart in charts}
    rest = {("hook ", _hook_words(hook)) for hook in hooks}
    rest |= {(f"{chart.release} {chart.policy} {chart.upgrades}", "") for chart in charts}
    rest |= {(f"{e.release} {e.number} {e.kubernetes}", "") for e in charts if e.kubernetes}
    for each in objects:
        name = f"{each.kind}/{each.namespace}/{each.name} "
        declared = declared_digest(each.digest)
        if each.file in rendered:
            rest.add(("rendered ", name + each.digest))
        else:
            outline.add((name, declared) if each.sensitive else (name + declared, ""))
            if stamp := each.digest.removeprefix(declared):
                rest.add((name + stamp, ""))
        if each.admission or each.policy != _DEFAULT_POLICY:
            rest.add((f"{name}{each.policy} {each.admission}", ""))
    outlined = _hash(outline, key)
    return _hash(outline | rest, key) if rest else outlined, outlined


def _hook_words(hook: Hook) -> str:
    return f"{hook.manifest.namespace} {hook.manifest.digest}"


def _hash(parts: set[tuple[str, str]], key: bytes) -> str:
    """Each part is what anyone may know, and what is secret."""
    if key and any(secret for _, secret in parts):
        return short_hash("\n".join(sorted(public + secret for public, secret in parts)), key)
    return short_hash("\n".join(sorted(public for public, _ in parts)))
