"""Starting watches, and handing what they see to the deciding thread."""

from dataclasses import dataclass, field

from addonmgr.engine.runtime.scheduler import Scheduler
from addonmgr.kube.client import Client, Query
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
