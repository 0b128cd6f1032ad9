"""The parts of a random chart. Each is drawn anew, added or dropped from one edition to the next."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tests.support.helm_differential.story import FAILING, PLACE
from tests.support.helm_differential.templates import GROUP, crd, drawn, facts, job, manifest, runner, when

KEEP = {"helm.sh/resource-policy": "keep"}
EVENTS = [
    f"{time}-{verb}" for verb in ("install", "upgrade", "rollback", "delete") for time in ("pre", "post")
]
ONLY_AT_THE_INSTALL = (("ConfigMap facts", ("data", "release")), ("ConfigMap first", ("data", "first")))
"""The fields that depend on `.Release.IsInstall`."""
_WEIGHTS = (None, None, "0", "-1", "2", "10", "+2", "-03", "1.5", " 5", "1_0")
_POLICIES = (
    None,
    "before-hook-creation",
    "hook-succeeded",
    "before-hook-creation,hook-succeeded",
    "Hook-Succeeded, hook-failed",
    "before-hook-creation,hook-failed",
)
_FOUND = '(lookup "v1" "{}" .Release.Namespace "{}")'


class Part(NamedTuple):
    draw: Callable[[], dict[str, str]]
    """Its files."""
    stays: bool = False
    """It is in every edition, as the tools would differ for good once it had come or gone."""


def parts(dice):
    """Those of one story."""
    always = [_frame, _values, _files, partial(_subcharts, policy=dice.choice(_POLICIES)), _facts]
    staying = [_crds, _templated_crd, _passwords, _hook_and_template]
    staying += [_generated_names] * (dice.random() < 0.4)
    passing = [_job_for_each_revision, _nulls, _set_at_the_install, _unusual_hooks]
    found = [Part(partial(each, dice), stays=True) for each in always]
    found += (Part(partial(each, dice), stays=True) for each in staying if dice.random() < 0.7)
    found += (Part(partial(each, dice)) for each in passing)
    for kind in ("ConfigMap", "Secret", "ServiceAccount", "Service", "Deployment", "Role", "ClusterRole"):
        found.append(Part(partial(_object, dice, kind)))
    found.append(Part(partial(_object, dice, "PersistentVolumeClaim")))
    # It never changes, since Helm 3 does not remove the fields of an object that it had left behind.
    kept = _templates(
        kept=drawn(dice, dice.choice(["ConfigMap", "Secret", "Role"]), "kept", annotations=KEEP)
    )
    found += [Part(lambda: kept)] * (dice.random() < 0.5)
    # Names that repeat across kinds, and that sort otherwise than their files, settle ties in weight.
    hooks = [(kind, name) for kind in ("ConfigMap", "Secret", "ServiceAccount", "Role") for name in "abc"]
    hooks = [*dice.sample(hooks, 6), ("Job", dice.choice("abc")), ("Pod", dice.choice("abc"))]
    dice.shuffle(hooks)
    # A hook keeps its policy, or Helm would often meet an earlier run's object, fail, and end the story.
    hooks = [(number, kind, name, dice.choice(_POLICIES)) for number, (kind, name) in enumerate(hooks)]
    return found + [Part(partial(_hook, dice, *each)) for each in hooks]


def failing_hook(dice, event):
    policy = dice.choice([None, "hook-failed", "hook-succeeded,hook-failed"])
    annotations = _annotations(event, dice.choice(_WEIGHTS), policy)
    return _templates(failing=runner(dice.choice(["Job", "Pod"]), FAILING, "Failed", annotations))


def values_files(dice, edition):
    first = [
        "nested: {a: mine, gone: null}",
        "list: [3]",
        f"number: {dice.choice(['1000000', '1e3', '1.10', '0644', 'yes', '2020-01-01', '~'])}",
        f"global: {{word: {dice.choice('xz')}}}",
        f"sub: {{enabled: {dice.choice(['true', 'false'])}, word: parents}}",
        f"tags: {{extra: {dice.choice(['true', 'false'])}}}",
    ]
    second = [f"edition: e{edition}", *dice.sample(["nested: {c: later}", "list: []", "text: null"], 1)]
    return tuple("\n".join([*lines, ""]) for lines in (dice.sample(first, 4), second))


def _templates(folder="templates", **texts):
    return {f"{folder}/{name}.yaml": text for name, text in texts.items()}


def _annotations(events, weight=None, policy=None):
    every = {"helm.sh/hook": events, "helm.sh/hook-weight": weight, "helm.sh/hook-delete-policy": policy}
    return {key: value for key, value in every.items() if value}


def _some_events(dice, most=6):
    return dice.choice([",", ", "]).join(dice.sample(EVENTS, dice.randint(2, most)))


def _frame(dice):
    return {
        "templates/_helpers.tpl": '{{- define "app.name" }}{{ .Release.Name }}-{{ .Chart.Name }}{{ end }}\n',
        "templates/NOTES.txt": f"Thank you{dice.choice('.!')}\n",
        "templates/off.yaml": when("false", manifest("ConfigMap", "never")),
    }


def _values(dice):
    defaults = f"nested: {{a: default, b: {dice.randint(1, 3)}, gone: soon}}\nlist: [1, 2]\n"
    return {"values.yaml": defaults + "text: '{{ .Release.Name }} ${NO_VARIABLE}'\nsub: {enabled: true}\n"}


def _files(dice):
    ignored = dice.sample(["*.bak", "files/deep/", "templates/ignored.yaml", "scripts/"], dice.randint(0, 3))
    seen = {
        "names": '.Files.Glob "**" | toJson | fromJson | keys | sortAlpha',
        "one": '.Files.Get "files/a.txt"',
    }
    return {
        ".helmignore": "\n".join(["# For editors.", *ignored, ""]),
        "files/a.txt": dice.choice(["één\r\n", "{{ no template }}", ""]),
        "files/a.bak": "old\n",
        "files/deep/b.txt": "deep\n",
    } | _templates(files=facts("files", seen), ignored=manifest("ConfigMap", "ignored"))


def _subcharts(dice, policy):
    """One subchart, twice: under a condition, and under a tag and another name."""
    seen = {"values": ".Values", "chart": ".Chart.Name", "script": '.Files.Get "scripts/start.sh"'}
    annotations = _annotations(_some_events(dice), dice.choice(_WEIGHTS), policy)
    return {
        "charts/sub/Chart.yaml": "apiVersion: v2\nname: sub\nversion: 1.0.0\n",
        "charts/sub/values.yaml": f"word: own\nexports: {{shared: {{lent: {dice.randint(1, 3)}}}}}\n",
        "charts/sub/scripts/start.sh": "start\n",
        "charts/sub/crds/gizmo.yaml": crd("Gizmo", _fields(dice)),
    } | _templates(
        "charts/sub/templates",
        facts=facts("{{ .Chart.Name }}", seen),
        hook=drawn(dice, "ConfigMap", "hook-{{ .Chart.Name }}", annotations=annotations),
    )


def _facts(dice):
    before = _FOUND.format("ConfigMap", "facts")
    apis = dice.sample(["apps/v1", "apps/v1/Deployment", "apps/v1/Scale", "policy/v1beta1", "v1/Pod"], 3)
    seen = {
        "release": 'omit .Release "Revision"',
        "revision": ".Release.Revision",
        "chart": 'list .Chart.Version .Template.Name (include "app.name" .)',
        "values": ".Values",
        "number": "toString .Values.number",
        "text": 'tpl (default "" .Values.text) .',
        "kubernetes": ".Capabilities.KubeVersion",
        "apis": " ".join(["list", *(f'(.Capabilities.APIVersions.Has "{api}")' for api in apis)]),
        "edition": ".Values.edition",
        "before": f'dig "data" "edition" "" {before}',
        "owner": f'dig "metadata" "annotations" "meta.helm.sh/release-name" "" {before}',
    }
    return _templates(facts=facts("facts", seen))


def _fields(dice):
    return ["size", *dice.sample(["colour", "weight"], dice.randint(0, 2))]


def _has(kind):
    return f'.Capabilities.APIVersions.Has "{GROUP}/v1/{kind}"'


def _crds(dice):
    """Helm 4 often renders before the server lists a CRD from crds/, so only Helm 3 asks for it."""
    is_served = f'or (regexMatch "^v?4" .Capabilities.HelmVersion.Version) ({_has("Widget")})'
    widget = when(dice.choice(["true", is_served]), drawn(dice, "Widget", "widget"))
    return {"crds/widget.yaml": crd("Widget", _fields(dice))} | _templates(widget=widget)


def _templated_crd(dice):
    """Its object can only come with an upgrade."""
    gadget = when(_has("Gadget"), drawn(dice, "Gadget", "gadget"))
    return _templates(crd=crd("Gadget", _fields(dice)), gadget=gadget)


def _passwords(dice):
    new = "randAlphaNum 20 | b64enc"
    old = f'dig "data" "password" ({new}) {_FOUND.format("Secret", "looked-up")}'
    return _templates(
        random=manifest("Secret", "random", f"data: {{password: {{{{ {new} }}}} }}"),
        looked_up=manifest("Secret", "looked-up", f"data: {{password: {{{{ {old} }}}} }}"),
    )


def _hook_and_template(dice):
    events = dice.choice(["pre-install", "pre-install,pre-upgrade"])
    annotations = _annotations(events, "-5", "before-hook-creation,hook-succeeded")
    hook = manifest("ServiceAccount", "both", annotations=annotations)
    return _templates(both=f"{hook}---\n{manifest('ServiceAccount', 'both')}")


def _generated_names(dice):
    """Helm cannot delete a hook whose name it does not know, and Helm 4 cannot make one at an uninstall."""
    events = dice.sample([each for each in EVENTS if not each.endswith("-delete")], dice.randint(2, 4))
    annotations = _annotations(",".join(events), policy="hook-failed")
    prefixes = {"one": "made-", "two": dice.choice(["made-", "also-"])}
    return _templates(
        **{
            f"made-{name}": drawn(dice, "ConfigMap", name, annotations=annotations, generate_name=prefix)
            for name, prefix in prefixes.items()
        }
    )


def _job_for_each_revision(dice):
    return _templates(each=job("run-{{ .Release.Revision }}"))


def _nulls(dice):
    """The null stays one, as Helm 3 and 4 disagree about a value that becomes null."""
    body = f"stringData:\n  unset: {{{{ .Values.unset }}}}\n  word: {dice.choice('xz')}"
    return _templates(nulls=manifest("Secret", "nulls", body))


def _set_at_the_install(dice):
    field = when(".Release.IsInstall", "  first: 'true'\n")
    return _templates(
        first=manifest("ConfigMap", "first", f"data:\n  always: 'true'\n{field}"),
        later=when(".Release.IsUpgrade", manifest("ConfigMap", "later")),
    )


def _unusual_hooks(dice):
    """Three that never run, and two that hold something worth keeping."""
    words = {"test": "test", "misspelt": "pre-install,post-instal", "old": "crd-install"}
    texts = {
        name: manifest("ConfigMap", name, annotations=_annotations(word)) for name, word in words.items()
    }
    for kind, more in {"ConfigMap": KEEP, "PersistentVolumeClaim": {}}.items():
        if dice.random() < 0.3:
            texts[kind] = drawn(dice, kind, "precious", annotations=_annotations(_some_events(dice)) | more)
    return _templates("templates/unusual", **texts)


def _object(dice, kind):
    name = PLACE if kind == "ClusterRole" else "main"
    return _templates(**{kind.lower(): drawn(dice, kind, name)})


def _hook(dice, number, kind, name, policy):
    is_awaited = kind in ("Job", "Pod")
    # With `hook-failed` alone, its object is still there when it next runs.
    policy = "hook-failed" if dice.random() < 0.01 else policy
    annotations = _annotations(_some_events(dice, 3 if is_awaited else 6), dice.choice(_WEIGHTS), policy)
    make = runner if is_awaited else partial(drawn, dice)
    return _templates(**{f"hook-{number}": make(kind, f"hook-{name}", annotations=annotations)})
