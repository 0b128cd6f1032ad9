"""The merge of server-side apply, made here for the objects on which the server's own goes wrong.

It needs no schema: `managedFields` shows which lists have keys, and which values are replaced whole.
"""

import copy
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import reduce
from operator import getitem
from typing import Any, cast

from addonmgr.core.model import Json, compact_json
from addonmgr.core.object import fields
from addonmgr.core.object.fields import Choice, FieldPath

_OWNERLESS = {
    ("f:apiVersion",),
    ("f:kind",),
    *(("f:metadata", f"f:{name}") for name in ("name", "namespace", "uid", "resourceVersion")),
}


_GUESSES = 32
"""How many of the fields inside one value are tried one by one. Each takes a dry run."""
IsEnough = Callable[[list[FieldPath]], bool]
"""Whether the object is valid without these fields."""


class Merge:
    """The manifest laid over the live object, less what earlier manifests declared and `unwanted` picks."""

    def __init__(
        self, live: Json, body: Json, unwanted: Choice, without: Collection[FieldPath] = frozenset()
    ) -> None:
        self.dropped: list[FieldPath] = []
        """What was ours alone, and is no longer declared."""
        self.kept: list[FieldPath] = []
        """What others or the server set, metadata and status aside. Any of it may be named in `without`."""
        self.emptied = False
        """A map or list has contents, and is now declared empty."""
        self._live, self._body, self._unwanted, self._without = live, body, unwanted, without
        entries = fields.absorbed(live, body["apiVersion"], unwanted) or fields.entries(live)
        ours = fields.tree_of(entry for entry in entries if fields.is_ours(entry))
        theirs = fields.tree_of(entry for entry in entries if not fields.is_ours(entry))
        self._theirs = theirs
        self._declared: set[FieldPath] = set()
        self.result: Json = copy.deepcopy(self._mapping(live, body, ours, theirs, ()))
        # A replace is credited only with what it changes, and we also own what already was as declared.
        entries = fields.with_ours(entries, body["apiVersion"], self._declared - _OWNERLESS)
        # The server can record no write while an entry names a version that is gone.
        self.result["metadata"]["managedFields"] = [e | {"apiVersion": body["apiVersion"]} for e in entries]

    def without(self, paths: Collection[FieldPath]) -> Json:
        """Each is one of `kept`, or lies inside one."""
        result = Merge(self._live, self._body, self._unwanted, paths).result
        for path in paths:
            if path not in self.kept and (place := fields.locate(result, path)):
                del reduce(getitem, place[:-1], cast(Any, result))[place[-1]]
        return result

    def parts(self, path: FieldPath) -> list[FieldPath]:
        """The keys or items of what others set. None where the server takes the value as one."""
        tree, value = self._theirs, fields.value_at(self._live, path)
        for step in path:
            tree = next((below for name, below in tree.items() if _canonical(name) == step), {})
        if isinstance(value, list):
            return [(*path, _canonical(step)) for step in tree if step[:2] in ("k:", "v:")]
        identity = json.loads(path[-1][2:]) if path[-1].startswith("k:") else ()
        keys = value if isinstance(value, dict) and tree else ()
        return [(*path, f"f:{key}") for key in keys if key not in identity]

    def _value(self, live: Any, new: Any, ours: Json | None, theirs: Json | None, path: FieldPath) -> Any:
        is_whole = not ours and not theirs and {} in (ours, theirs)
        if isinstance(live, dict) and isinstance(new, dict) and not is_whole:
            merged: Any = self._mapping(live, new, ours or {}, theirs or {}, path)
        elif isinstance(live, list) and isinstance(new, list) and (ours or theirs):
            merged = self._list(live, new, ours or {}, theirs or {}, path)
        else:
            merged = new
        self.emptied |= bool(live) and new in ({}, [])
        return merged

    def _mapping(self, live: Json, new: Json, ours: Json, theirs: Json, path: FieldPath) -> Json:
        merged = dict(new)
        for key, value in live.items():
            here = (*path, step := f"f:{key}")
            mine, others = ours.get(step), theirs.get(step)
            if key in new:
                merged[key] = self._value(value, new[key], mine, others, here)
                if merged[key] is new[key] or new[key] == {}:
                    self._declared.add(here)
            elif mine is not None and others is None:
                self.dropped.append(here)
            elif isinstance(value, dict | list) and others and (mine or isinstance(value, list)):
                if rest := self._value(value, type(value)(), mine, others, here):
                    merged[key] = rest
            elif self._keeps(here):
                merged[key] = value
        return merged

    def _list(self, live: list[Any], new: list[Any], ours: Json, theirs: Json, path: FieldPath) -> list[Any]:
        if not (sample := next((step for step in (*ours, *theirs) if step[:2] in ("k:", "v:")), "")):
            return new
        ours, theirs = ({_canonical(step): below for step, below in t.items()} for t in (ours, theirs))
        olds, news = _numbered(live, sample), _numbered(new, sample)
        order, merged, place = list(news), dict(news), 0
        for (step, number), item in olds.items():
            key, here = (step, number), (*path, step)
            mine, others = ours.get(step), theirs.get(step)
            if key in news:
                place = order.index(key) + 1
                # The server does not tell the items of a repeated key apart, so they are replaced whole.
                if (step, 1) not in olds and (step, 1) not in news:
                    merged[key] = self._value(item, news[key], mine, others, here)
                self._declared.add(here if merged[key] is news[key] else (*here, "."))
            elif (step, 0) in news or (mine is not None and others != {} and "." not in (others or ())):
                self.dropped.append(here)
            elif self._keeps(here):
                merged[key] = item
                order.insert(place, key)
                place += 1
        return [merged[key] for key in order]

    def _keeps(self, path: FieldPath) -> bool:
        if path[0] not in ("f:metadata", "f:status"):
            self.kept.append(path)
        return path not in self._without

    def suspects(self, refused: Iterable[str]) -> Iterator[list[FieldPath]]:
        """Ever more of what was kept, starting with what lies nearest to the refused fields."""
        causes = [re.findall(r"[^.\[\]]+", re.sub(r"\[\d+\]", "", field)) for field in refused]

        def nearness(path: FieldPath) -> int:
            names = [step[2:] for step in path if step.startswith("f:")]
            return max(n for n in range(len(names) + 1) for c in (*causes, []) if names[:n] == c[:n])

        for least in sorted(set(map(nearness, self.kept)), reverse=True):
            yield [path for path in self.kept if nearness(path) >= least]

    def lingering(self, written: Json) -> list[FieldPath]:
        """The dropped fields that a write leaves as they were: defaults, or what the server restores."""
        return [
            path
            for path in self.dropped
            if path[0] != "f:metadata"
            and path[-1].startswith("f:")
            and (value := fields.value_at(self._live, path)) == fields.value_at(written, path)
            and not _is_allocated(path[-1][2:], value)
        ]

    def reset(self, obj: Json, written: Json, fresh: Json) -> bool:
        """Gives the lingering fields of `obj` the values of a new object. Returns whether any differed.

        The server restores a field from those that it derived from it, as `serviceAccountName` from
        `serviceAccount`. So the fields beside it that nobody set, or that mirror it, are reset too.
        """
        differed, owned = False, fields.tree_of(fields.entries(self._live))
        for *parent, step in self.lingering(written):
            name, (mine, old, new) = step[2:], (fields.value_at(o, (*parent,)) for o in (obj, written, fresh))
            if not all(isinstance(each, dict) for each in (mine, old, new)) or old[name] == new.get(name):
                continue
            differed = True
            claimed = reduce(lambda tree, below: tree.get(below, {}), parent, owned)
            for key, value in old.items():
                mirrors = value == old[name] and (key.startswith(name) or name.startswith(key))
                if (mirrors or f"f:{key}" not in claimed) and not _is_allocated(key, value):
                    mine.pop(key, None)
                    mine.update({key: new[key]} if key in new else {})
        return differed


def _is_allocated(key: str, value: Any) -> bool:
    """Without a wish in the manifest, the address or port that a Service has is as good as any."""
    is_address = key in ("nodePort", "healthCheckNodePort", "clusterIP", "clusterIPs")
    return is_address and value not in ("None", ["None"])


def fewest(paths: list[FieldPath], is_enough: IsEnough) -> list[FieldPath]:
    """Of paths that are enough together, some of which none can be spared. It tries halves first."""
    needed, groups = paths, [paths]
    while groups:
        group = groups.pop()
        if (rest := [path for path in needed if path not in group]) and is_enough(rest):
            needed = rest
        elif half := len(group) // 2:
            groups += [group[:half], group[half:]]
    return needed


def narrowed(
    paths: list[FieldPath], parts: Callable[[FieldPath], list[FieldPath]], is_enough: IsEnough
) -> list[FieldPath]:
    """Of paths that are enough together, each gives way to those of its parts that do as well."""

    def narrow(path: FieldPath, others: list[FieldPath]) -> list[FieldPath]:
        def will_do(some: list[FieldPath]) -> bool:
            return is_enough(others + some)

        if not (group := next(filter(will_do, _choices(path, parts)), None)):
            return [path]
        needed = narrowed(fewest(group, will_do), parts, will_do)
        # Rather than leave an empty shell.
        return [path] if needed == parts(path) else needed

    done: list[FieldPath] = []
    for index, path in enumerate(paths):
        done += narrow(path, done + paths[index + 1 :])
    return done


def _choices(path: FieldPath, parts: Callable[[FieldPath], list[FieldPath]]) -> list[list[FieldPath]]:
    """All its parts. As some may be required, next each field inside it alone, and then all parts but one."""
    inside = list(children := parts(path))
    for each in inside:
        inside += parts(each) if len(inside) < _GUESSES else ()
    alone = ((each,) for each in inside[:_GUESSES])
    but_one = (tuple(each for each in children if each != spared) for spared in children[:_GUESSES])
    return [list(group) for group in dict.fromkeys([tuple(children), *alone, *but_one]) if group]


def _numbered(items: list[Any], sample: str) -> dict[tuple[str, int], Any]:
    """Each item by its step, and by how many before it have the same."""
    names = json.loads(sample[2:]) if sample.startswith("k:") else None
    seen: Counter[str] = Counter()
    numbered = {}
    for item in items:
        # The only key of a built-in list that has a default.
        key = (
            {n: ({"protocol": "TCP"} | item).get(n) for n in names} if names and type(item) is dict else item
        )
        step = sample[:2] + compact_json(key)
        numbered[step, seen[step]] = item
        seen[step] += 1
    return numbered


def _canonical(step: str) -> str:
    """The server escapes some characters that Python does not."""
    return step[:2] + compact_json(json.loads(step[2:])) if step[:2] in ("k:", "v:") else step
