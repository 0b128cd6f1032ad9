"""Which kinds the server serves, and whether it can be reached at all."""

from collections.abc import Callable

from addonmgr.engine.runtime.background import Background
from addonmgr.engine.runtime.scheduler import Scheduler
from addonmgr.kube.client import Client
from addonmgr.kube.discovery import Served, discover
from addonmgr.kube.errors import KubeError, Refused, Unreachable


class Discovery:
    def __init__(self, client: Client, scheduler: Scheduler, changed: Callable[[bool], None]) -> None:
        """`changed` is told whether an outage has just ended."""
        self.served = Served()
        self.request = Background(scheduler, self._discover, self._take)
        self._client = client
        self._changed = changed
        self._was_out = False
        self.request.ask()

    @property
    def outage(self) -> KubeError | None:
        """Why nothing can be sent. Discovery is the one request that keeps trying meanwhile."""
        error = self.request.error
        is_partial = self.served.kinds and isinstance(error, Refused) and error.status != 401
        return None if is_partial else error

    def refresh(self, spacing: float = 1.0) -> None:
        self.request.ask(self.request.started + spacing)

    def suspect(self, error: KubeError) -> None:
        """Asks again if another request's error may mean an outage, or that a kind is gone."""
        if not isinstance(error, Refused) or error.unserved or error.status == 401:
            self.refresh(0.1 if isinstance(error, Unreachable) else 1.0)

    def step(self, now: float) -> None:
        self._was_out |= bool(self.outage)
        self.request.step(now)

    def _discover(self) -> Served:
        self._client.reconnect_if_changed()
        return discover(self._client)

    def _take(self, served: Served) -> None:
        recovered, self._was_out = self._was_out, False
        if recovered or served != self.served:
            self.served = served
            self._changed(recovered)
