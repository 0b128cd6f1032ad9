"""Listing objects' metadata, and then following its changes."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

import urllib3

from addonmgr.core.model import Json
from addonmgr.core.pacing import backoff
from addonmgr.kube.client import METADATA, METADATA_LIST, Client, Query, refusal_from, take_items
from addonmgr.kube.errors import KubeError, Refused, Unwatchable

SPAN = 60
"""Seconds until the server ends a watch. Only that it fails to do so gives a silent one away.

Bookmarks would not: the server sends none for a kind that has not changed since the watch began.
"""
SENTINEL_SPAN = 20
GRACE = 1.0
LONGEST_DELAY = 2.4
_NO_WATCH = (403, 405, 501)


class Observer(Protocol):
    """Called on the watch's thread."""

    def listed(self, objects: Iterator[Json]) -> None:
        """Must use the iterator up, and let its errors through."""

    def changed(self, obj: Json, deleted: bool) -> None:
        """Losing the selected label looks just like a deletion."""

    def failed(self, error: KubeError) -> None: ...


class Sentinel:
    """Has one watch at a time end early. What silences that one has probably silenced them all."""

    def __init__(self) -> None:
        self.watches: set[Watch] = set()
        """Those that are open."""
        self._taken = threading.Lock()

    @contextmanager
    def span(self) -> Iterator[int]:
        if not self._taken.acquire(blocking=False):
            yield SPAN
            return
        try:
            yield SENTINEL_SPAN
        finally:
            self._taken.release()

    def restart_all(self) -> None:
        for watch in list(self.watches):
            watch.relist()


class Watch:
    def __init__(
        self,
        client: Client,
        path: str,
        selectors: Query,
        observer: Observer,
        sentinel: Sentinel,
        *,
        follow: bool,
    ) -> None:
        self._client = client
        self._path = path
        self._selectors = selectors
        self._observer = observer
        self._sentinel = sentinel
        self._follow = follow
        self._version = ""
        self._relist = True
        self._stopped = False
        self._unwatchable = False
        self._wake = threading.Event()
        self._response: urllib3.HTTPResponse | None = None

    def relist(self) -> None:
        self._relist = True
        self._interrupt()

    def stop(self) -> None:
        self._stopped = True
        self._interrupt()

    def _interrupt(self) -> None:
        self._wake.set()
        if response := self._response:
            # It may have ended by itself since the line above.
            with suppress(ValueError, RuntimeError, OSError):
                response.shutdown()

    def run(self) -> None:
        """For a thread of its own."""
        failures = 0
        while not self._stopped:
            self._wake.clear()
            try:
                if just_listed := self._relist:
                    self._relist = False
                    self._observer.listed(self._list())
                if not self._follow:
                    return
                try:
                    with self._sentinel.span() as span:
                        self._watch(span)
                    # A server that is shutting down ends every watch at once: this must not spin.
                    self._wake.wait(0.02)
                except Refused as refusal:
                    if refusal.status not in _NO_WATCH:
                        raise
                    self._do_without(refusal, just_listed)
                failures = 0
            except KubeError as error:
                self._relist = True
                if self._stopped:
                    return
                expired = isinstance(error, Refused) and error.status == 410
                if failures or not expired:
                    self._observer.failed(error)
                    if not self._follow:
                        return
                    self._wake.wait(max(backoff(failures + 1, LONGEST_DELAY), error.retry_after))
                failures += 1

    def _do_without(self, refusal: Refused, just_listed: bool) -> None:
        """Only a list that has just worked shows that the refusal is one of watching alone."""
        if just_listed and not self._unwatchable:
            self._unwatchable = True
            self._observer.failed(Unwatchable(str(refusal)))
        if just_listed and not self._relist and not self._stopped:
            self._wake.wait()
        self._relist = True

    def _list(self) -> Iterator[Json]:
        for page in self._client.pages(self._path, self._selectors, accept=METADATA_LIST):
            self._version = page["metadata"].get("resourceVersion", "")
            yield from take_items(page)

    def _watch(self, span: int) -> None:
        query = {
            **self._selectors,
            "watch": "true",
            "resourceVersion": self._version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(span),
        }
        with self._client.stream("GET", self._path, query, accept=METADATA, timeout=span + GRACE) as response:
            self._response, opened = response, time.monotonic()
            self._sentinel.watches.add(self)
            try:
                for line in () if self._relist or self._stopped else response:
                    self._take(json.loads(line))
            except urllib3.exceptions.ReadTimeoutError:
                self._sentinel.watches.discard(self)  # Or it would skip its pause.
                if span == SENTINEL_SPAN:
                    self._sentinel.restart_all()
                raise
            except urllib3.exceptions.HTTPError:
                # A load balancer cuts idle connections. The next watch goes on from the last event.
                if not self._wake.is_set() and time.monotonic() < opened + GRACE:
                    raise
            finally:
                self._sentinel.watches.discard(self)
                self._response = None
        self._unwatchable = False

    def _take(self, event: Json) -> None:
        if "type" not in event:
            raise Refused(405, "the server answers a watch with a list")
        if event["type"] == "ERROR":
            raise refusal_from(event["object"])
        self._version = event["object"]["metadata"]["resourceVersion"]
        if event["type"] != "BOOKMARK":
            self._observer.changed(event["object"], event["type"] == "DELETED")
