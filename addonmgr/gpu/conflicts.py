"""Device plugins in one directory that would compete for a node's GPUs."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import combinations

from addonmgr.core.model import Problem
from addonmgr.core.object.catalog import Desired
from addonmgr.gpu.placement import may_share_a_node
from addonmgr.gpu.workloads import role_of


def competing_plugins(objects: Iterable[Desired]) -> Iterator[Problem]:
    # No server has checked these manifests. It will refuse one of the wrong shape, and say why.
    malformed = suppress(AttributeError, LookupError, TypeError, ValueError)
    plugins = []
    for want in (want for want in objects if want.ref.group_kind == ("apps", "DaemonSet")):
        with malformed:
            spec = want.manifest.body()["spec"]["template"]["spec"]
            if maker := role_of(want.ref.name, spec).plugin_for:
                plugins.append((want, maker, spec))
    for (first, maker, spec), (second, other_maker, other_spec) in combinations(plugins, 2):
        with malformed:
            if maker == other_maker and may_share_a_node(spec, other_spec):
                message = (
                    f"two device plugins would compete for a node's GPUs: {second.ref}, and {first.ref} "
                    f"in {first.manifest.file}; remove one, or have them select different nodes"
                )
                yield Problem(second.manifest.file, second.manifest.line, message, error=False)
