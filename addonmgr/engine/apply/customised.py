"""Says how an EnsureExists object differs from its file."""

from collections.abc import Iterator

from jsonpointer import resolve_pointer

from addonmgr.core.model import SETTINGS_FILE, Json, Manifest
from addonmgr.core.object.images import repository
from addonmgr.core.object.outcome import OtherImage, Outcome, State
from addonmgr.core.text import some

_TEMPLATE = "/spec/template/spec"
# The kinds on which `kubectl set image` works. A Job's template cannot change.
_POD_SPECS = {
    ("apps", "DaemonSet"): _TEMPLATE,
    ("apps", "Deployment"): _TEMPLATE,
    ("apps", "StatefulSet"): _TEMPLATE,
    ("apps", "ReplicaSet"): _TEMPLATE,
    ("", "ReplicationController"): _TEMPLATE,
    ("batch", "CronJob"): f"/spec/jobTemplate{_TEMPLATE}",
    ("", "Pod"): "/spec",
}


def customised(outcome: Outcome, manifest: Manifest, live: Json, fields: tuple[str, ...]) -> Outcome:
    """`fields` are those that differ, once ignored fields and the server's own rewriting are allowed for."""
    pod_spec = _POD_SPECS.get(outcome.ref.group_kind)
    images = dict(_other_images(pod_spec, manifest.body(), live, fields)) if pod_spec else {}
    if images and manifest.sensitive:
        said = ["it runs another image than its file has, which is not shown as an input is encrypted"]
        shown: tuple[OtherImage, ...] = ()
    else:
        shown = tuple(images.values())
        said = [f"it runs {each.running}, but its file has {each.file}" for each in shown]
    if any(repository(each.running) != repository(each.file) for each in shown):
        said.append(f"to stay with a mirror, first name it under `images` in {SETTINGS_FILE}")
    if rest := [field for field in fields if field not in images]:
        said.append(f"it {'also ' * bool(images)}differs from its file in {some(rest, 10)}")
    if rest or not shown:
        said.append(f"for {'all of ' * bool(shown)}the file's version, make it Reconcile")
    return outcome._replace(
        state=State.CUSTOMISED, message="; ".join(said), fields=fields, other_images=shown
    )


def _other_images(
    pod_spec: str, body: Json, live: Json, fields: tuple[str, ...]
) -> Iterator[tuple[str, OtherImage]]:
    """Each with its pointer. Containers pair up by name, as the cluster may have more of them."""
    for key in ("initContainers", "containers"):
        running = {each["name"]: each.get("image") for each in resolve_pointer(live, f"{pod_spec}/{key}", [])}
        # No server has checked this manifest.
        declared = resolve_pointer(body, f"{pod_spec}/{key}", None)
        for index, container in enumerate(declared if isinstance(declared, list) else ()):
            pointer = f"{pod_spec}/{key}/{index}/image"
            differs = any(f"{pointer}/".startswith(f"{field}/") for field in fields)
            match container:
                case {"name": str(name), "image": str(image)} if (
                    running.get(name, image) != image and differs
                ):
                    yield pointer, OtherImage(name, running[name] or "", image)
