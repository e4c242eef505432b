"""A service's periodic work, such as retirement or garbage collection."""

import contextlib
import logging
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from greenroom.core.aio.tasks import run_periodically
from greenroom.core.errors import GreenroomError, as_greenroom_error
from greenroom.v1.loops_pb2 import FailingLoop

T = TypeVar("T")
Explain = Callable[[Exception], GreenroomError]

log = logging.getLogger(__name__)


class Loops:
    """Runs periodic work that survives its own errors, and remembers the failures for `greenroom status`."""

    def __init__(self, service: str, as_greenroom_error: Explain = as_greenroom_error) -> None:
        self._service, self._explain = service, as_greenroom_error
        self.failing: dict[str, FailingLoop] = {}  # the loops whose last run failed, by name

    def every(
        self, seconds: float, name: str, work: Callable[[], Awaitable[object]]
    ) -> contextlib.AbstractAsyncContextManager[None]:
        """Runs `work` now and at intervals, for as long as the block lasts."""

        async def run() -> None:
            try:
                await work()
            except Exception as cause:
                self._record_failure(name, cause)
            else:
                self.failing.pop(name, None)

        return run_periodically(run, seconds)

    def _record_failure(self, name: str, cause: Exception) -> None:
        if name not in self.failing:
            self.failing[name] = FailingLoop(service=self._service, name=name)
            self.failing[name].start_time.GetCurrentTime()
        loop = self.failing[name]
        loop.failures += 1
        loop.error = ": ".join([*getattr(cause, "__notes__", ()), str(self._explain(cause))])
        log.warning("%s failed, and will run again: %s", name, loop.error)


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[object]], name: Callable[[T], str] = str) -> None:
    """Runs `work` on every item, even if some fail. Then raises the first error, with its item's name as a note."""
    errors = []
    for item in items:
        try:
            await work(item)
        except Exception as error:
            error.add_note(name(item))
            errors.append(error)
    if errors:
        raise errors[0]
