import contextlib

import dbos
import pytest

from greenroom.gateway import service
from tests.support.gateway import InProcessGateway


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def gateway(settings, tiny, monkeypatch):
    """A running gateway with no HTTP server. Background stages run only on request."""
    configure = dbos.DBOS.__init__
    quick_shutdown = {"notification_listener_polling_interval_sec": 0.01}
    monkeypatch.setattr(
        dbos.DBOS, "__init__", lambda self, config, **_: configure(self, config=config | quick_shutdown)
    )
    monkeypatch.setattr(service, "serving_http", lambda *_: contextlib.nullcontext(""))
    settings.background_stages, settings.backoff_seconds = "none", 0.001
    running = InProcessGateway(settings, tiny)
    await running.start()
    yield running
    await running.stop()
