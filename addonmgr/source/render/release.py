"""Renders a chart for its release in a cluster: as an install or an upgrade, and with its passwords kept."""

import gzip
import re
import shlex
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial

from addonmgr.core.addon import hooks
from addonmgr.core.generated.keep import Kept
from addonmgr.core.generated.swaps import pairs, putting
from addonmgr.core.generated.texts import Place, all_texts
from addonmgr.core.model import GroupKind, Json, Rendering, release_id
from addonmgr.core.text import some
from addonmgr.source.interface import Failed
from addonmgr.source.render import helm, output
from addonmgr.source.render.helm import Chart, Cluster
from addonmgr.source.render.install_only import differences
from addonmgr.source.render.samples import GENERATES, Samples, owned, secrets_in, with_changes

KNOWS_AN_INSTALL = re.compile(rb"\bIs(Install|Upgrade)\b")
KNOWS_ITS_REVISION = re.compile(rb"Release\.Revision\b")
_TELLS_THE_TIME = re.compile(rb"\{\{[^}]*(?<![\w.$])now\s*(\||\)|\.[A-Z]|-?\}\})")
_COMPARES_THE_REVISION = re.compile(rb"\b(eq|ne|lt|le|gt|ge)\b[^}]*Release\.Revision\b")


@dataclass
class Occasion:
    """What a rendering depends on, besides its chart."""

    cluster: Cluster
    number: int
    """`.Release.Revision`. 1 is an install, and 0 an upgrade whose number is not known."""
    read_secret: Callable[[str, str], Json | None]
    """From its namespace and name."""
    list_secrets: Callable[[], Iterable[str]]
    """The names of those in the release's namespace."""
    earlier: Sequence[Rendering] = ()
    """The stored ones whose values are kept. The first that has an object counts."""
    has_run: bool = False
    """Some revision of its addon has."""
    own_kinds: Sequence[GroupKind] = ()
    """Those whose CRDs the chart's templates have brought."""
    regenerated: int = 0


@dataclass
class Renderer:
    """Each method raises Failed."""

    chart: Chart
    occasion: Occasion
    notes: list[str] = field(default_factory=list)
    """For whoever asked for it."""
    generated: list[Place] = field(default_factory=list)
    """Where `refreshed` has found generated values."""

    def __post_init__(self) -> None:
        self._live = cache(self._read_live)
        self._carried: set[str] = set()

    def first(self) -> Rendering:
        """For inputs that have no stored rendering."""
        chart, occasion = self.chart, self.occasion
        if not chart.uses(GENERATES):
            return self._rendering(self._with_first_secrets(self._run()))
        text = None if occasion.earlier else self._run()
        if text and not any(map(self._live, secrets_in(text, chart.namespace))):
            return self._rendering(text)
        samples = Samples(chart, self._run, text)
        old = self._stored(samples, occasion.earlier)
        # What was never applied must not replace a Secret that has been restored meanwhile.
        gaps = {
            e.owner for e in samples.generated.words if e.is_secret and not (e in old and occasion.has_run)
        }
        live = all_texts((owner, body) for owner in sorted(gaps) if (body := self._live(owner)))
        live = {place: text for place, text in live.items() if not (place in old and occasion.has_run)}
        lengths = dict(each for rendering in reversed(occasion.earlier) for each in rendering.generated)
        is_same_version = any(each.versions == chart.versions for each in occasion.earlier[:1])

        def was_as_long(word: str, length: int) -> bool:
            """Within one version of a chart, only the user can have changed the length."""
            is_known = is_same_version and not any(word in text for text in live.values())
            return not is_known or lengths.get(word, len(word)) in (0, length)

        kept = samples.generated.upgraded(old | live, was_as_long)
        # A password is not given up while chance could be the cause.
        while kept.lost and not kept.at_odds and samples.take_another():
            kept = samples.generated.upgraded(old | live, was_as_long)
        self._tell(kept, is_in_use=occasion.has_run or bool(live))
        text = self._with_first_secrets(samples.rewritten(kept.change))
        if gaps and occasion.has_run and occasion.earlier:
            self._refuse_a_rename(samples, old | live, text)
        # What a chart looks up is the same in each rendering, and was generated all the same.
        values = "".join(self._secret_values(text).values()) if lengths else ""
        known = {word: length for word, length in lengths.items() if word in values}
        return self._rendering(text, known | kept.lengths, samples.text)

    def refreshed(self, old: Rendering, stays: Callable[[Json], bool]) -> Rendering:
        """With no new value. `stays` picks those of the old objects that stay if it no longer has them."""
        first = None
        if self.chart.uses(_TELLS_THE_TIME):
            first = self._run()
            # So that a time which is given in seconds differs.
            time.sleep(1)
        if first is not None or self.chart.uses(GENERATES):
            samples = Samples(self.chart, self._run, first)
            text = samples.rewritten(samples.generated.unchanged(self._stored(samples, [old])))
            raw, self.generated = samples.text, list(samples.generated.words)
        else:
            text = raw = self._run()
        text = output.with_missing(text, gzip.decompress(old.text), self.chart.namespace, stays)
        return self._rendering(text, dict(old.generated), raw)

    def regenerated(self) -> Rendering | None:
        """None if the chart generates nothing."""
        chart, cluster = self.chart, self.occasion.cluster
        if not chart.uses(GENERATES):
            return None
        # An upgrade may find the old values, so the new ones come from an install that cannot look.
        is_blind = chart.looks_up or chart.uses(KNOWS_AN_INSTALL)
        blind = partial(helm.template, chart, replace(cluster, kubeconfig=None))
        samples = Samples(chart, blind if is_blind else self._run)
        if not (words := samples.generated.words):
            return None
        text, known = samples.text, samples.generated.upgraded({}, lambda *_: True).lengths
        if is_blind:
            text = self._with_first_secrets(self._run())
            # What was to be set once has to be written again.
            self._carried -= {place.owner for place in words}
            there = all_texts(owned(text, chart.namespace, {place.owner for place in words}))
            theirs = self._others_values(text)
            swaps = [each for each in pairs(words, there) if each[2].widened not in theirs]
            if left := {theirs[e[2].widened] for e in pairs(words, there) if e[2].widened in theirs}:
                self.notes.append(f"what it may look up in Secret {some(sorted(left))} is not regenerated")
            text = with_changes(text, chart.namespace, putting(swaps))
        text = _also_at_upgrades(text, chart.namespace, {place.owner for place in words})
        return self._rendering(text, known)

    def _others_values(self, text: bytes) -> dict[str, str]:
        """Of the Secrets that the chart or its values name and do not make, each with its Secret's name."""
        chart, own = self.chart, secrets_in(text, self.chart.namespace)
        named = (
            name
            for name in self.occasion.list_secrets()
            if f"Secret/{chart.namespace}/{name}" not in own
            and chart.mentions(
                re.compile(b'"%b"|: %b$' % (word := re.escape(name.encode()), word), re.MULTILINE)
            )
        )
        secrets = (
            (name, body) for name in named if (body := self.occasion.read_secret(chart.namespace, name))
        )
        return {value: place.owner for place, value in all_texts(secrets).items() if place.is_secret}

    def _with_first_secrets(self, text: bytes) -> bytes:
        """A Secret that the chart makes only at the install, or while it is missing, stays as it was."""
        chart, occasion = self.chart, self.occasion
        if not (occasion.earlier and (chart.looks_up or chart.uses(KNOWS_AN_INSTALL))):
            return text
        old = gzip.decompress(occasion.earlier[0].text)
        if lacking := set(secrets_in(old, chart.namespace)).difference(secrets_in(text, chart.namespace)):
            with suppress(Failed):
                install = helm.template(chart, replace(occasion.cluster, kubeconfig=None))
                self._carried = lacking.intersection(secrets_in(install, chart.namespace))

        def is_carried(body: Json) -> bool:
            return output.name_of(body, chart.namespace) in self._carried and not hooks.events(body)

        return output.with_missing(text, old, chart.namespace, is_carried) if self._carried else text

    def _stored(self, samples: Samples, renderings: Sequence[Rendering]) -> dict[Place, str]:
        owners, namespace = set(samples.owners.values()), self.chart.namespace
        texts = (gzip.decompress(each.text) for each in reversed(renderings) if owners)
        return all_texts(each for text in texts for each in owned(text, namespace, owners))

    def _read_live(self, owner: str) -> Json | None:
        kind, _, rest = owner.partition("#")[0].partition("/")
        return self.occasion.read_secret(*rest.split("/", 1)) if kind == "Secret" else None

    def _tell(self, kept: Kept, *, is_in_use: bool) -> None:
        if not (kept.lost and is_in_use):
            return
        lost = some(sorted(set(map(_named, kept.lost))))
        if kept.at_odds:
            raise Failed(
                f"{lost} would get a new value, since {_named(kept.at_odds)} may be computed from it; "
                f"to keep one, set it in the chart's values, or else {self._renew_all}"
            )
        self.notes.append(
            f"{lost} gets a new generated value, as under Helm, since the chart no longer makes it in "
            "the same form; to keep one, set it in the chart's values"
        )

    def _refuse_a_rename(self, samples: Samples, old: dict[Place, str], text: bytes) -> None:
        """The value is not carried over, since a new user would get that of one who has left."""
        before, after = map(self._secret_values, (gzip.decompress(self.occasion.earlier[0].text), text))
        staying = "\n".join(after.values())
        gone = {
            place: value for place, value in before.items() if place not in after and value not in staying
        }
        if pair := samples.generated.renamed(old, gone):
            was, new = map(_named, pair)
            raise Failed(
                f"{was} would go, and {new} would get a new value; put the value that it is to have "
                f"into that Secret with kubectl or into the chart's values, or else {self._renew_all}",
                retry=True,
            )

    def _secret_values(self, text: bytes) -> dict[Place, str]:
        namespace = self.chart.namespace
        found = all_texts(owned(text, namespace, secrets_in(text, namespace)))
        return {place: value for place, value in found.items() if place.is_secret}

    @property
    def _renew_all(self) -> str:
        addon = shlex.quote(self.chart.origin.addon)
        return f"replace all its passwords with `addonmgr sync {addon} --regenerate`"

    def _run(self, number: int | None = None) -> bytes:
        chart, cluster = self.chart, self.occasion.cluster
        number = self.occasion.number if number is None else number
        text = helm.template(chart, cluster, upgrade=number != 1, revision=number or 1)
        lacking = [kind for kind in self.occasion.own_kinds if not _defines(text, kind)]
        return self._with_guarded(text, lacking, number) if lacking and chart.asks_the_cluster else text

    def _with_guarded(self, text: bytes, kinds: list[GroupKind], number: int) -> bytes:
        """A template that makes a CRD only while that is missing must not be put off by its own CRD."""
        chart, cluster = self.chart, replace(self.occasion.cluster, kubeconfig=None)
        others = [api for api in cluster.apis if not any(api.startswith(f"{group}/") for group, _ in kinds)]
        with suppress(Failed):
            before = helm.template(chart, replace(cluster, apis=others), upgrade=number != 1)
            if kinds := [kind for kind in kinds if _defines(before, kind)]:
                after = helm.template(chart, cluster, upgrade=number != 1)
                guarded = [body for _, body in output.missing(before, after, chart.namespace)]

                def is_guarded(body: Json) -> bool:
                    kind = body["apiVersion"].rpartition("/")[0], body["kind"]
                    return body in guarded or kind in kinds or _defined(body) in kinds

                return output.with_missing(text, before, chart.namespace, is_guarded)
        return text

    def _set_once(self, text: bytes) -> set[tuple[str, str]]:
        chart = self.chart
        compares = chart.uses(_COMPARES_THE_REVISION)
        if self.occasion.number != 1 or not (compares or chart.uses(KNOWS_AN_INSTALL)):
            return set()
        try:
            found = differences(text, self._run(2 if compares else 0), chart.namespace)
        except Failed:
            # Many charts refuse an upgrade until their Secret exists.
            return set()
        if found and chart.uses(GENERATES):
            found -= differences(text, self._run(), chart.namespace)
        return found

    def _rendering(
        self, text: bytes, generated: dict[str, int] | None = None, raw: bytes | None = None
    ) -> Rendering:
        """`raw` is what helm printed, if the text has earlier values."""
        chart, occasion = self.chart, self.occasion
        carried = {each for old in occasion.earlier[:1] for each in old.set_once if each[0] in self._carried}
        return Rendering(
            release_id(chart.namespace, chart.release),
            chart.inputs,
            gzip.compress(text, 3),
            number=occasion.number,
            kubernetes=occasion.cluster.version,
            versions=chart.versions,
            generated=tuple(sorted((generated or {}).items())),
            regenerated=occasion.regenerated,
            set_once=tuple(sorted(self._set_once(raw or text) | carried)),
        )


def _also_at_upgrades(text: bytes, namespace: str, owners: set[str]) -> bytes:
    """A Secret or a ConfigMap that is only an install's hook would otherwise keep its old values."""

    def change(place: Place, value: str) -> str:
        is_data = place.owner in owners and place.owner.startswith(("Secret/", "ConfigMap/"))
        if is_data and place.path == ("metadata", "annotations", hooks.HOOK) and "upgrade" not in value:
            return f"{value},pre-upgrade" if "install" in value else value
        return value

    return with_changes(text, namespace, change)


def _named(place: Place) -> str:
    kind, _, name = place.owner.partition("#")[0].partition("/")
    what = f"{kind} {name}" if kind else place.owner[1:].split()[0]
    return f"{what} ({place.path[-1] if place.is_secret else '.'.join(place.path)})"


def _defined(body: Json) -> GroupKind | None:
    with suppress(KeyError, TypeError):
        return body["spec"]["group"], body["spec"]["names"]["kind"]
    return None


def _defines(text: bytes, kind: GroupKind) -> bool:
    """Without parsing, as this is asked of each large CRD at each upgrade."""
    patterns = (b"CustomResourceDefinition", *(each.encode() for each in kind))
    pieces = (piece.text for piece in output.split(text) if b"openAPIV3Schema" in piece.text)
    return any(all(each in piece for each in patterns) for piece in pieces)
