"""Decides what runs next: one request at a time, in order of arrival."""

import queue

from greenroom.core.errors import Exhausted
from greenroom.engine.request import Request

MAX_WAITING = 256


class Scheduler:
    def __init__(self) -> None:
        self._waiting: queue.Queue[Request | None] = queue.Queue(MAX_WAITING)

    def add(self, request: Request) -> None:
        try:
            self._waiting.put_nowait(request)
        except queue.Full:
            raise Exhausted(f"{MAX_WAITING} requests are waiting for this model; try again later") from None

    def next(self) -> Request | None:
        """Waits for a request that is still wanted. None once closed."""
        while (request := self._waiting.get()) and request.result.cancelled():
            pass
        return request

    def close(self) -> None:
        self._waiting.put(None)
