"""A mesh whose services run on a thread of the test's process, with real gRPC, HTTP, SQLite and workers."""

import asyncio
import contextlib
import importlib
import threading
from concurrent.futures import Future

from greenroom.core.settings import load_settings
from greenroom.rpc import discovery
from greenroom.rpc.server import serving
from tests.support.command_line import applied
from tests.support.mesh import Home


class InProcessHome(Home):
    """Starts in a fraction of the time of `greenroom up`.

    Only one can run at a time, because DBOS is a singleton. Use `Home` to test signals, crashes, start-up checks or
    environment variables that are not settings.
    """

    def __init__(self, path, **settings):
        super().__init__(path, **settings)
        self._thread = None

    def start(self):
        if self._thread:
            return
        with applied(self.environment):
            settings = load_settings()
        started = Future()
        thread = threading.Thread(target=lambda: asyncio.run(_serve(settings, started)), daemon=True)
        thread.start()
        self._request_stop, self._thread = started.result(), thread

    def stop(self):
        if self._thread:
            self._request_stop()
            self._thread.join()
            self._thread = None

    def run(self, *arguments, **options):
        assert arguments[0] != "down", "that would terminate pytest: call stop()"
        self.start()
        return super().run(*arguments, **options)


async def _serve(settings, started):
    """Resolves `started` to a function that stops the services, and that any thread may call."""
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    async with contextlib.AsyncExitStack() as stack:
        try:
            for name in discovery.CONTROL_SERVICES:
                service = importlib.import_module(f"greenroom.{name}.service").SERVICE
                stack.enter_context(discovery.reserved(settings.home, name))
                host = await stack.enter_async_context(serving(service, settings))
                stack.enter_context(discovery.listed(settings.home, name, host.local_address))
        except Exception as error:
            started.set_exception(error)
            return
        started.set_result(lambda: loop.call_soon_threadsafe(stopping.set))
        await stopping.wait()
