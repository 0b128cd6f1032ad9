"""From the bytes of one addonmgr.yaml to what it says. pydantic is imported only once there is one."""

import json
import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from addonmgr.core.model import Problem
from addonmgr.source.settings.inputs import all_downloads, downloads_of, paths_of, why_incomplete
from addonmgr.source.settings.layers import Layers
from addonmgr.source.settings.scope import Dependency, FolderSettings, Recipe, Rule
from addonmgr.source.settings.variables import as_variables
from addonmgr.source.yaml.documents import Unreadable

if TYPE_CHECKING:
    from addonmgr.source.settings.model import SettingsFile

_STARTS_ADDON = re.compile(rb"""(?mi)(^|[{,] *|^\xef\xbb\xbf)["']?addon["']? *: *(true|yes|on|y)\b""")
_NAMESPACE = re.compile(rb"""(?m)^(?:\xef\xbb\xbf)?namespace *: +["']?([a-z0-9-]{1,63})["']?(?=\s|$)""")


def folder_settings(
    data: bytes, file: str, *, admission: bool = False, profiles: Sequence[str] = ()
) -> FolderSettings:
    from addonmgr.source.settings.parsing import parse_settings

    folder = posixpath.dirname(file)
    parsed = parse_settings(data, file)
    if not isinstance(parsed, list):
        try:
            return _as_folder_settings(replace(parsed, profiles=profiles), data, file, admission)
        except Unreadable as error:
            parsed = [Problem(file, error.line, str(error))]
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
    if admission and settings.profiles:
        return "profiles", "the admission directory is one cluster's own: remove profiles"
    if settings.release is not None and folder:
        return "release", "release is for the whole directory: move it to the addonmgr.yaml at its root"
    if settings.addon and not folder:
        return (
            "addon",
            "the directory itself cannot be an addon: move `addon: true` to a folder, or remove it",
        )
    if settings.helm and settings.kustomize:
        return "kustomize", "a folder has either helm or kustomize: give each a folder of its own"
    if (key := next((e for e in ("helm", "kustomize", "urls") if getattr(settings, e)), "")) and not folder:
        return key, f"the directory itself cannot be an addon: move `{key}` and its files to a folder"
    if settings.helm and settings.enabled and (fault := why_incomplete(settings.helm)):
        return "helm", fault
    return None


def _as_folder_settings(layers: Layers, data: bytes, file: str, admission: bool) -> FolderSettings:
    """Raises Unreadable."""
    from addonmgr.source.settings.parsing import picked

    settings = picked(layers)
    if fault := _misplaced(settings, posixpath.dirname(file), admission):
        raise Unreadable(fault[1], layers.line_of(fault[0]))
    try:
        variables = as_variables(layers.as_text("vars")) if settings.vars else ()
    except ValueError as error:
        raise Unreadable(str(error), layers.line_of("vars")) from None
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
            line,
            index,
            tuple((name, value) for name, value in entry.get("target", entry).items() if value is not None),
            json.dumps(entry["patch"]) if "patch" in entry else "",
            tuple(entry.get("paths", ())),
            excludes=key == "exclude",
            optional=entry.get("optional", False),
        )
        for key in ("exclude", "patches", "ignore")
        for index, line, entry in layers.entries(key)
    )
    depends_on = (
        Dependency(posixpath.normpath(path.strip("/")), file, line)
        for _, line, path in layers.entries("dependsOn")
    )
    downloads = tuple(downloads_of(layers))
    recipe = Recipe(False, settings.kustomize, layers.line_of("kustomize")) if settings.kustomize else None
    if (helm := settings.helm) and helm.chart:
        path = next((each.file for each in downloads if each.chart), helm.chart)
        files, values = tuple(helm.values_files or ()), json.dumps(helm.values or {}, sort_keys=True)
        line = layers.text.lines.get(("helm",)) or layers.line_of("helm")
        recipe = Recipe(True, path, line, helm.release_name or "", files, values, data)
    names = {name: layers.text.line_of("profiles", name) for name in settings.profiles or ()}
    each_profile = [replace(layers, profiles=each) for each in ((), *zip(names))]
    return FolderSettings(
        {k: v for k, v in nearest.items() if v is not None},
        tuple(rules),
        tuple(depends_on),
        variables=variables,
        mirrors=tuple((e["from"].rstrip("/"), e["to"].rstrip("/")) for *_, e in layers.entries("images")),
        recipe=recipe,
        downloads=downloads,
        profiles=names,
        all_downloads=all_downloads(layers, each_profile),
        all_inputs=tuple(sorted({path for each in each_profile for path in paths_of(each)})),
    )
