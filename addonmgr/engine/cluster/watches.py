"""Starting watches, and handing what they see to the deciding thread."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from addonmgr.core.model import Json
from addonmgr.engine.runtime.scheduler import Scheduler
from addonmgr.kube.client import Client, Query
from addonmgr.kube.errors import KubeError
from addonmgr.kube.watch import Observer, Sentinel, Watch


@dataclass
class Watches:
    client: Client
    scheduler: Scheduler
    _sentinel: Sentinel = field(default_factory=Sentinel, init=False)

    def start(self, path: str, selectors: Query, observer: Observer, *, follow: bool = True) -> Watch:
        watch = Watch(self.client, path, selectors, observer, self._sentinel, follow=follow)
        self.scheduler.spawn(watch.run)
        return watch


@dataclass
class Trigger:
    """An observer that asks for a reload whenever someone else may have changed something."""

    scheduler: Scheduler
    is_known: Callable[[Json], bool]
    reload: Callable[[], None]
    on_error: Callable[[KubeError], None]

    def listed(self, objects: Iterator[Json]) -> None:
        list(objects)
        self.scheduler.post(self.reload)

    def changed(self, obj: Json, deleted: bool) -> None:
        if deleted or not self.is_known(obj["metadata"]):
            self.scheduler.post(self.reload)

    def failed(self, error: KubeError) -> None:
        self.scheduler.post(lambda: self.on_error(error))
