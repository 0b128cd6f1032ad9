import math
import threading
import time

from addonmgr.source.files import reading
from addonmgr.source.watcher import Watcher
from tests.source.samples import by_name, rendering


class Loop:
    """Polls only when woken or due, as the daemon does, so that a missed event fails the test."""

    def __init__(self, root, **options):
        self.woken = threading.Event()
        self.directory = rendering(root, **options)
        self.watcher = Watcher(self.directory, self.woken.set)
        self.deltas = [self.watcher.rescan(time.monotonic())]

    def run(self, seconds, done=lambda: False):
        deadline = time.monotonic() + seconds
        while not done() and (now := time.monotonic()) < deadline:
            self.woken.wait(min(self.watcher.due, deadline) - now)
            self.woken.clear()
            if delta := self.watcher.poll(time.monotonic()):
                self.deltas.append(delta)

    def until(self, done):
        # Shorter than the wait for a writer, which must not be what ends it.
        self.run(reading.WRITER_PATIENCE - 2, done)
        assert done()

    def sees(self, *names):
        self.until(lambda: set(by_name(self.directory)) == set(names) and self.watcher.due == math.inf)
