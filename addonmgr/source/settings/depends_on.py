"""Finds each `dependsOn` that could never be met: cycles, and folders that are missing or disabled."""

from dataclasses import replace

from addonmgr.core.model import Problem, within
from addonmgr.source.settings.scope import Dependency, Scope, withheld


def check_dependencies(scopes: dict[str, Scope]) -> tuple[dict[str, Scope], list[Problem]]:
    """The scopes again, with an error on each folder that would wait for ever."""
    waiting = {folder: scope for folder, scope in scopes.items() if scope.enabled and scope.depends_on}
    needs = {
        name: {e.folder for f, scope in waiting.items() if within(f + "/", name) for e in scope.depends_on}
        for name in {entry.folder for scope in waiting.values() for entry in scope.depends_on}
    }
    checked = dict(scopes)
    problems: dict[Dependency, Problem] = {}
    for folder, scope in waiting.items():
        for entry in scope.depends_on:
            if fault := _fault(folder, entry.folder, scopes, needs):
                problem = problems.setdefault(entry, Problem(entry.file, entry.line, fault))
                error = withheld(f"withheld by {problem}", problem)
                checked[folder] = replace(scope, error=scope.error or error)
    return checked, list(problems.values())


def _fault(folder: str, needed: str, scopes: dict[str, Scope], needs: dict[str, set[str]]) -> str:
    if needed == "." or within(folder + "/", needed):
        return f"dependsOn makes a cycle, as {needed!r} holds this folder: name the folders beside it"
    if needed not in scopes:
        return f"dependsOn names {needed!r}, which is no folder: give its path from the directory's root"
    if not scopes[needed].enabled:
        remedy = "enable it, or keep this entry only in the profiles that do"
        return f"dependsOn names {needed!r}, which has enabled: false: {remedy}"
    routes, seen = [[needed]], {needed}
    for route in routes:
        if within(folder + "/", route[-1]):
            return f"dependsOn makes a cycle ({' -> '.join([route[-1], *route])}): remove one of its steps"
        routes.extend([*route, step] for step in sorted(needs[route[-1]] - seen))
        seen |= needs[route[-1]]
    return ""
