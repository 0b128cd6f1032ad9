from types import SimpleNamespace

import pytest

from tests.simulation import programs
from tests.simulation.world import World


@pytest.fixture(autouse=True)
def _stand_ins(monkeypatch):
    """Without a watcher, a scan waits for the threads that it starts, so those change no order."""
    clock = SimpleNamespace(monotonic=lambda: World.current.time)
    monkeypatch.setattr("addonmgr.source.render.pool.time", clock)
    monkeypatch.setattr("addonmgr.source.render.helm.template", programs.helm_template)
    monkeypatch.setattr("addonmgr.source.render.program.run", programs.run)
    monkeypatch.setattr("secrets.token_bytes", lambda size: World.current.dice.randbytes(size))
