"""From the bytes of one addonmgr.yaml to what it says. pydantic is imported only once there is one."""

import json
import posixpath
import re
from typing import TYPE_CHECKING

from addonmgr.core.model import Problem
from addonmgr.source.settings.scope import Dependency, FolderSettings, Recipe, Rule
from addonmgr.source.settings.variables import as_variables
from addonmgr.source.yaml.documents import Document, documents

if TYPE_CHECKING:
    from addonmgr.source.settings.model import SettingsFile

_STARTS_ADDON = re.compile(rb"""(?mi)(^|[{,] *|^\xef\xbb\xbf)["']?addon["']? *: *(true|yes|on|y)\b""")
_NAMESPACE = re.compile(rb"""(?m)^(?:\xef\xbb\xbf)?namespace *: +["']?([a-z0-9-]{1,63})["']?(?=\s|$)""")


def folder_settings(data: bytes, file: str, *, admission: bool) -> FolderSettings:
    from addonmgr.source.settings.model import parse_settings

    folder = posixpath.dirname(file)
    parsed = parse_settings(data, file)
    if not isinstance(parsed, list):
        settings, document = parsed
        if not (fault := _misplaced(settings, folder, admission)):
            try:
                return _as_folder_settings(settings, document, data, file)
            except ValueError as error:
                fault = "vars", str(error)
        parsed = [Problem(file, document.line_of(fault[0]), fault[1])]
    # A slip elsewhere in the file must not move its objects to another addon or namespace.
    nearest = {"addon": folder} if folder and _STARTS_ADDON.search(data) else {}
    if namespace := _NAMESPACE.search(data):
        nearest["namespace"] = namespace[1].decode()
    return FolderSettings(nearest, problems=tuple(parsed))


def _misplaced(settings: "SettingsFile", folder: str, admission: bool) -> tuple[str, str] | None:
    """A key that cannot stand here, and why."""
    if admission and settings.depends_on:
        return (
            "dependsOn",
            "the admission directory is applied first, so it can wait for nothing: remove dependsOn",
        )
    if settings.release is not None and folder:
        return "release", "release is for the whole directory: move it to the addonmgr.yaml at its root"
    if settings.addon and not folder:
        return (
            "addon",
            "the directory itself cannot be an addon: move `addon: true` to a folder, or remove it",
        )
    if settings.helm and settings.kustomize:
        return "kustomize", "a folder has either helm or kustomize: give each a folder of its own"
    if (settings.helm or settings.kustomize) and not folder:
        key = "helm" if settings.helm else "kustomize"
        return key, f"the directory itself cannot be an addon: move `{key}` and its files to a folder"
    return None


def _as_folder_settings(
    settings: "SettingsFile", document: Document, data: bytes, file: str
) -> FolderSettings:
    nearest = {
        "addon": posixpath.dirname(file) if settings.addon else None,
        "release": settings.release,
        "mode": settings.mode,
        "namespace": settings.namespace,
        "revert_hand_edits": settings.hand_edits and settings.hand_edits == "revert",
        "recreate": settings.recreate,
        "restarts_on_change": settings.restart_on_change,
        "rolls_back": settings.on_failure and settings.on_failure == "rollback",
        "fail_after": settings.fail_after,
        "rolls_back_past_hooks": settings.rollback_past_hooks,
        "paused": settings.paused or None,
        "enabled": settings.enabled if settings.model_fields_set else None,
        "substitute": settings.substitute,
    }
    rules = (
        Rule(
            file,
            document.line_of(key, index),
            index,
            tuple((name, value) for name, value in entry.get("target", entry).items() if value is not None),
            json.dumps(entry["patch"]) if "patch" in entry else "",
            tuple(entry.get("paths", ())),
            excludes=key == "exclude",
            optional=entry.get("optional", False),
        )
        for key in ("exclude", "patches", "ignore")
        for index, entry in enumerate(document.value.get(key) or ())
    )
    depends_on = (
        Dependency(posixpath.normpath(path.strip("/")), file, document.line_of("dependsOn", index))
        for index, path in enumerate(settings.depends_on or ())
    )
    recipe = Recipe(False, settings.kustomize, document.line_of("kustomize")) if settings.kustomize else None
    if helm := settings.helm:
        files, values = tuple(helm.values_files or ()), json.dumps(helm.values or {}, sort_keys=True)
        recipe = Recipe(
            True, helm.chart, document.line_of("helm"), helm.release_name or "", files, values, data
        )
    return FolderSettings(
        {k: v for k, v in nearest.items() if v is not None},
        tuple(rules),
        tuple(depends_on),
        variables=as_variables(next(documents(data, as_text=True)).value["vars"]) if settings.vars else (),
        mirrors=tuple((each.source.rstrip("/"), each.to.rstrip("/")) for each in settings.images or ()),
        recipe=recipe,
    )
