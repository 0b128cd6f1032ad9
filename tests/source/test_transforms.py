"""Variables, images, exclude, optional patches, and hooks in plain files."""

import json

import pytest
import yaml

from addonmgr.source.settings.images import images_in
from addonmgr.source.settings.mirrors import mirrored, rewrite
from tests.source.loop import Loop
from tests.source.samples import bodies, by_name, manifest, rendering, scanned, write

VARS = "substitute: true\n"
VARS += 'vars: {A: a, N: 3, V: 1.10, ON: on, EMPTY: "", YAML: "a: b\\nkind: Secret", REF: "${A}"}\n'


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("x-${A}-${N}", "x-a-3"),
        ("${N}", "3"),
        ("${V} ${ON}", "1.10 on"),
        ("${B:=b} ${A:=b} ${EMPTY:=b} ${B:=}.", "b a b ."),
        ("$A $$A $${A} $${B:=b} ${A%x} ${1}", "$A $$A ${A} ${B:=b} ${A%x} ${1}"),
        ("${YAML}", "a: b\nkind: Secret"),
        ("${REF}", "${A}"),
        ("${N:int}", 3),
        ("${B:int:=2}", 2),
        ("${V:float}", 1.1),
        ("${ON:bool}", True),
        ("${B:=www.${A}} ${A:=www.${N}}", "www.a a"),
        ("${B:=${C:=${A}-${N}}.x}.y}", "a-3.x.y}"),
        ("${A:=${UNSET}}", "a"),
        ("${B:=${REF}} ${B:=$${A}} ${A:=$${A}}", "${A} ${A} a"),
        ("${B:=${A%x}} ${A:=${A%x}} ${B:-${A}}", "${A%x} a ${B:-a}"),
        ("${B:int:=${N}}", 3),
        ("${B:int:=1}${N}", "13"),
        pytest.param("${B:=" * 1100 + "x" + "}" * 1100, "x", id="deep"),
    ],
)
def test_variables_are_filled_in(tmp_path, text, value):
    directory = scanned(tmp_path, {"addonmgr.yaml": VARS, "a.yaml": manifest("${A}", f"spec: {text}\n")})
    assert bodies(directory)["a"]["spec"] == value and all(f.substitutes for f in directory.files.values())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("${HOME}", "HOME is not set"),
        ("${A:int}", "A must be a whole"),
        ("${B:=www.${HOME}}", "HOME is not set"),
        ("${B:int:=${A}}", "B must be a whole"),
        ("${A:=www.${N}", "A does not end"),
    ],
)
def test_a_variable_at_fault_withholds_its_object_and_names_its_line(tmp_path, text, message):
    files = {
        "addonmgr.yaml": VARS,
        "a.yaml": manifest("a") + "---\n" + manifest("b", f"data:\n  k: {text}\n"),
    }
    found = by_name(scanned(tmp_path, files))
    assert (found["a"].error, found["b"].line) == (None, 11) and message in found["b"].error.message


DASHBOARD = "data: {k: '${SOURCE} ${A} $${A}'}\n"
AS_WRITTEN = {"k": "${SOURCE} ${A} $${A}"}
OPT_OUT = "addonmgr/substitute: 'false'"


@pytest.mark.parametrize("field", ["labels", "annotations"])
@pytest.mark.parametrize("mark", [OPT_OUT, "kustomize.toolkit.fluxcd.io/substitute: disabled"])
def test_one_object_opts_out_of_variables(tmp_path, field, mark):
    text = manifest("board", f"  {field}: {{{mark}}}\n{DASHBOARD}") + "---\n" + manifest("${A}")
    found = bodies(scanned(tmp_path, {"addonmgr.yaml": VARS, "a.yaml": text}))
    assert found.keys() == {"board", "a"} and found["board"]["data"] == AS_WRITTEN


@pytest.mark.parametrize(
    ("mark", "message"),
    [
        (
            "labels: {addonmgr/substitute: false}",
            'label addonmgr/substitute is False: use "true" or "false"',
        ),
        ("annotations: {addonmgr/substitute: disabled}", "annotation addonmgr/substitute is 'disabled': use"),
        ("annotations: {addonmgr/substitute: 'true'}", "the variable SOURCE is not set"),
        ("labels: {kustomize.toolkit.fluxcd.io/substitute: enabled}", "the variable SOURCE is not set"),
    ],
)
def test_any_other_mark_leaves_an_error_that_says_how_to_opt_out(tmp_path, mark, message):
    files = {"addonmgr.yaml": VARS, "a.yaml": manifest("board", f"  {mark}\n{DASHBOARD}")}
    said = by_name(scanned(tmp_path, files))["board"].error.message
    assert said.startswith(message) and "addonmgr/substitute" in said and '"false"' in said


def test_a_list_opts_out_whole_or_item_by_item(tmp_path):
    def listed(mark, *items):
        return json.dumps({"apiVersion": "v1", "kind": "ConfigMapList", "metadata": mark, "items": items})

    def item(name, **mark):
        return {"metadata": {"name": name, **mark}, "data": {"k": "${A}"}}

    mark = {"labels": {"addonmgr/substitute": "false"}}
    text = listed(mark, item("a"), item("b")) + "\n---\n" + listed({}, item("c"), item("d", **mark))
    found = bodies(scanned(tmp_path, {"addonmgr.yaml": VARS, "a.yaml": "---\n" + text}))
    assert [found[name]["data"]["k"] for name in "abcd"] == ["${A}", "${A}", "a", "${A}"]


@pytest.mark.parametrize(
    "patch",
    [
        f"{{metadata: {{annotations: {{{OPT_OUT}}}}}}}",
        "[{op: add, path: /metadata/labels/addonmgr~1substitute, value: 'false'}]",
    ],
)
def test_a_patch_opts_a_vendors_object_out_and_keeps_its_own_variables(tmp_path, patch):
    team = "{metadata: {labels: {team: '${A}'}}}"
    patches = f"patches: [{{target: {{}}, patch: {team}}}, {{target: {{name: board}}, patch: {patch}}}]"
    found = bodies(
        scanned(tmp_path, {"addonmgr.yaml": VARS + patches, "a.yaml": manifest("board", DASHBOARD)})
    )
    assert (found["board"]["data"], found["board"]["metadata"]["labels"]["team"]) == (AS_WRITTEN, "a")


def test_what_a_kustomization_generates_opts_out(tmp_path, programs):
    generator = f"{{name: board, files: [k], options: {{annotations: {{{OPT_OUT}}}}}}}"
    other = "{name: other, literals: ['k=${A}']}"
    files = {
        "app/addonmgr.yaml": VARS + "kustomize: .",
        "app/kustomization.yaml": f"configMapGenerator: [{generator}, {other}]",
        "app/k": AS_WRITTEN["k"],
    }
    found = {name.partition("-")[0]: body["data"] for name, body in bodies(scanned(tmp_path, files)).items()}
    assert found == {"board": AS_WRITTEN, "other": {"k": "a"}}


@pytest.mark.parametrize("name", ["${B}", "${B:=a/b}"])
def test_a_name_that_is_not_known_keeps_what_the_file_held(tmp_path, name):
    directory = scanned(tmp_path, {"addonmgr.yaml": VARS, "a.yaml": manifest(name)})
    assert directory.files["a.yaml"].doubt and directory.problems()[0].error and not by_name(directory)


def test_the_nearest_vars_win_and_the_watched_vars_file_wins_over_all(tmp_path):
    text = "data: {k: '${A}${B}${C}'}"
    files = {
        "addonmgr.yaml": "vars: {A: 1, B: 1, C: 1}",
        "x/addonmgr.yaml": "substitute: true\nvars: {B: 2, C: 2}\n"
        "patches: [{target: {}, patch: {spec: '${C}'}}]",
        "x/a.yaml": manifest("a", text),
        "b.yaml": manifest("b", text),
    }
    write(tmp_path, {"vars.yaml": "C: 3"})
    loop = Loop(write(tmp_path / "addons", files), vars_file=tmp_path / "vars.yaml")
    found = bodies(loop.directory)
    assert (found["a"]["data"]["k"], found["a"]["spec"], found["b"]["data"]["k"]) == (
        "123",
        "3",
        "${A}${B}${C}",
    )
    write(tmp_path, {"vars.yaml": "C: 4"})
    loop.until(lambda: bodies(loop.directory)["a"].get("spec") == "4")
    loop.watcher.close()


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("v", None, "does not exist"),
        ("v", "", "write {}"),
        ("v", "A=1", "a mapping"),
        ("v", "A: 1\nA: 2", "repeated"),
        ("addons/v", "A: 1", "move it out"),
    ],
)
def test_a_bad_vars_file_withholds_what_substitutes(tmp_path, name, text, message):
    files = {"x/addonmgr.yaml": VARS, "x/a.yaml": manifest("a"), "b.yaml": manifest("b")}
    directory = rendering(write(tmp_path / "addons", files), vars_file=tmp_path / name)
    write(tmp_path, {} if text is None else {name: text})
    directory.scan()
    (problem,) = directory.problems()
    assert message in problem.message and directory.hold()
    assert {name for name, each in by_name(directory).items() if each.error} == {"a"}


@pytest.mark.parametrize(
    ("prefix", "image", "result"),
    [
        ("quay.io", "quay.io/a/b:1@sha256:ab", "m.example/a/b:1@sha256:ab"),
        ("quay.io", "quay.io.example/a", None),
        ("quay.io", "quay.io:5000/a", None),
        ("quay.io/a", "quay.io/ab/c", None),
        ("quay.io/a/b", "quay.io/a/b:1", "m.example:1"),
        ("docker.io", "redis:7", "m.example/library/redis:7"),
        ("docker.io", "index.docker.io/a/b", "m.example/a/b"),
        ("docker.io/library", "docker.io/redis", "m.example/redis"),
        ("redis", "docker.io/library/redis@sha256:ab", "m.example@sha256:ab"),
        ("bitnami", "bitnami/redis", "m.example/redis"),
        ("docker.io", "localhost/a", None),
        ("docker.io", "not an image", None),
    ],
)
def test_a_prefix_is_replaced_at_a_boundary(prefix, image, result):
    assert mirrored(image, ((prefix, "m.example"),)) == result


def test_arguments_and_env_values_change_only_where_they_spell_out_the_registry():
    def body(quay, hub):
        kept = ["redis:6379", "https://quay.io/a/b:1", "nvidia.com/gpu:NoSchedule"]
        container = {
            "image": f"{hub}redis",
            "args": [f"--reloader={quay}/a/b:v1", *kept, 1],
            "env": [{"name": "A", "value": value} for value in (f"{quay}/a/c:2", *kept)],
        }
        split = {"repository": f"{quay}/nvidia", "image": "driver", "version": "5"}
        return {"metadata": {"labels": {"image": "a"}}, "spec": {"deep": [container], "driver": split}}

    changed = body("quay.io", "")
    assert set(images_in(changed)) == {"redis", "quay.io/a/b:v1", "quay.io/a/c:2", "quay.io/nvidia/driver:5"}
    rewrite(changed, (("quay.io/a", "m.example/q/a"), ("quay.io", "m.example/q"), ("docker.io", "m.example")))
    assert changed == body("m.example/q", "m.example/library/")


DIGEST = "sha256:" + "ab" * 32


@pytest.mark.parametrize(
    ("text", "image"),
    [
        ("data: {plugin: 'HOST/a/b:v1', cleanup: 'true'}", "a/b:v1"),
        (f"data: {{sidecar: 'HOST/a/b@{DIGEST}'}}", f"a/b@{DIGEST}"),
        ("data: {ROOK_CSI_IMAGE: HOST/a/b}", "a/b"),
        ('data: {pod.yaml: "containers:\\n- image: HOST/a/b\\n  name: x"}', "a/b"),
        (r"""data: {config: '{"helper":"HOST/a/b:stable"}'}""", "a/b:stable"),
        ("""data: {config.toml: 'sandbox = "HOST/pause:3.9"'}""", "pause:3.9"),
        ("data: {run.sh: 'ctr pull ${IMAGE:-HOST/a/b:1}'}", "a/b:1"),
        ("data: {note: 'It pulls HOST/a/b:1.'}", "a/b:1"),
        ("metadata: {annotations: {sidecar.istio.io/proxyImage: 'HOST/a/b:1'}}", "a/b:1"),
        ("spec: {preload: ['HOST/a/b:1']}", "a/b:1"),
        ("spec: {imageName: HOST/a/b}", "a/b"),
        ("spec: {source: 'docker://HOST/a/b:1'}", "a/b:1"),
        ("env: [{name: HELPER_IMAGE, value: HOST/a/b}]", "a/b"),
        ("args: [--helper-image, HOST/a/b]", "a/b"),
        ("volumes: [{image: {reference: HOST/a/b}}]", "a/b"),
        ("image: {repository: HOST/a/b, tag: v1}", "a/b:v1"),
        ("image: {registry: HOST, repository: a/b, tag: v1}", "a/b:v1"),
        ("driver: {registry: HOST/, image: a/b}", "a/b"),
        (f"driver: {{repository: HOST/a, image: b, version: '{DIGEST}'}}", f"a/b@{DIGEST}"),
        ("driver: {repository: other.example/c, image: 'HOST/a/b:1'}", "a/b:1"),
        ("properties: {image: {default: 'HOST/a/b:1', description: 'Such as quay.io/a/c:2'}}", "a/b:1"),
    ],
)
def test_a_full_reference_is_listed_and_mirrored_wherever_it_stands(text, image):
    body, moved = (yaml.safe_load(text.replace("HOST", host)) for host in ("quay.io", "m.example/q"))
    assert images_in(body) == [f"quay.io/{image}"]
    assert rewrite(body, (("quay.io", "m.example/q"),)) == ((f"quay.io/{image}", f"m.example/q/{image}"),)
    assert body == moved and images_in(body) == [f"m.example/q/{image}"]


@pytest.mark.parametrize(
    "text",
    [
        "containers: [{name: istio-proxy, image: auto}]",
        "data: {a: 'https://quay.io/a/b:1', b: 'oci://quay.io/a/b:1', c: '/certs.d/quay.io/a:1'}",
        "data: {a: 'redis:6379', b: 'db.example:5432/app', c: 'me:pw@db.example:5432/app:1'}",
        "data: {a: 'nvidia.com/gpu', b: 'nvidia.com/gpu:NoSchedule', c: 'nvidia.com/gpu.present:true'}",
        "data: {a: 'topology.kubernetes.io/zone:us-1', b: 'monitoring.coreos.com/v1:Prometheus'}",
        "data: {a: '10.0.0.0/8:53', b: 'k8s.io/client-go/cache.go:12', c: 'conf.d/a.conf:ro'}",
        "data: {a: '# image: quay.io/a/b:1', _example: 'image: quay.io/a/b:1', 'quay.io/a/b:1': x}",
        "spec: {allowed: [quay.io/a, 'quay.io/a/b:*'], pattern: {image: 'quay.io/a/*'}}",
        "spec: {selector: {image: a}, source: {repository: quay.io/a/b, tag: v1}}",
        "image: {repository: bitnami/redis, tag: '7'}",
        "image: {registry: quay.io, pullPolicy: Always}",
    ],
)
def test_what_only_looks_like_an_image_is_left_alone(text):
    body = yaml.safe_load(text)
    hosts = ("quay.io", "docker.io", "nvidia.com", "db.example:5432")
    assert images_in(body) == [] and rewrite(body, tuple((host, "m.example") for host in hosts)) == ()
    assert body == yaml.safe_load(text)


def test_the_start_of_a_name_is_mirrored_for_a_program_and_not_listed():
    body = {"args": ["--registry=quay.io/a", "--image=quay.io/a/b:$(TAG)"]}
    assert rewrite(body, (("quay.io", "m.example"),)) == () and images_in(body) == []
    assert body == {"args": ["--registry=m.example/a", "--image=m.example/a/b:$(TAG)"]}


def test_exclude_drops_objects_and_an_optional_patch_may_match_nothing(tmp_path):
    settings = {
        "exclude": [{"name": "b"}, {"kind": "Job"}],
        "patches": [{"target": {"kind": "ConfigMap", "name": "x"}, "patch": {}, "optional": True}],
    }
    directory = scanned(
        tmp_path, {"addonmgr.yaml": json.dumps(settings), "a.yaml": manifest("a"), "b.yaml": manifest("b")}
    )
    (problem,) = directory.problems()
    assert "exclude[1] matches no object" in problem.message and not problem.error
    assert [(m.name, m.error) for m in by_name(directory).values()] == [("a", None)]
    assert not directory.files["b.yaml"].doubt


@pytest.mark.parametrize(
    ("hook", "skipped"),
    [
        ("test", True),
        ("pre-delete, Post-Rollback", True),
        ("pre-install,pre-delete", False),
        ("crd-install", False),
    ],
)
def test_a_plain_object_that_is_only_a_test_delete_or_rollback_hook_is_skipped(tmp_path, hook, skipped):
    directory = scanned(tmp_path, {"a.yaml": manifest("a", f"  annotations: {{helm.sh/hook: '{hook}'}}")})
    assert [problem.error for problem in directory.problems()] == [False] * skipped
    assert ("a" not in by_name(directory)) is skipped


def test_a_config_map_may_carry_an_encrypted_file_as_text(tmp_path):
    carried = json.dumps({"a": "ENC[AES256_GCM,data:x]", "sops": {}})
    directory = scanned(tmp_path, {"a.yaml": manifest("a", f"data: {{file: '{carried}'}}")})
    assert bodies(directory)["a"]["data"] == {"file": carried} and not by_name(directory)["a"].sensitive
