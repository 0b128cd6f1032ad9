"""Device plugins in one directory that would compete for a node's GPUs."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import combinations

from addonmgr.core.catalog import Desired
from addonmgr.core.model import Problem
from addonmgr.gpu.placement import may_share_a_node
from addonmgr.gpu.workloads import role_of


def rival_plugins(objects: Iterable[Desired]) -> Iterator[Problem]:
    daemon_sets = [want for want in objects if want.ref.group_kind == ("apps", "DaemonSet")]
    specs = {}
    # No server has checked these manifests. It will refuse one of the wrong shape, and say why.
    malformed = suppress(AttributeError, LookupError, TypeError, ValueError)
    for want in daemon_sets:
        with malformed:
            spec = want.manifest.body()["spec"]["template"]["spec"]
            if maker := role_of(want.ref.name, spec).plugin_for:
                specs[want.ref] = maker, spec
    for first, second in combinations([want for want in daemon_sets if want.ref in specs], 2):
        (maker, spec), (other_maker, other_spec) = specs[first.ref], specs[second.ref]
        with malformed:
            if maker == other_maker and may_share_a_node(spec, other_spec):
                message = (
                    f"two device plugins would compete for a node's GPUs: {second.ref}, and {first.ref} "
                    f"in {first.manifest.file}; remove one, or have them select different nodes"
                )
                yield Problem(second.manifest.file, second.manifest.line, message, error=False)
