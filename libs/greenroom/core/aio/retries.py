"""Retries with exponential back-off. Every retry in Greenroom, except gRPC's own, follows a RetryPolicy."""

import dataclasses
import math
from collections.abc import Awaitable, Callable
from typing import Any, Self, TypeVar

import tenacity

from greenroom.core.errors import Unavailable
from greenroom.core.settings import Settings

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class RetryPolicy:
    """Which errors are retried, how long to wait between attempts, and when to give up. By default it never gives up.

        RetryPolicy.for_requests(settings).call(lambda: store.read(key))
        await RetryPolicy(first_delay=1, max_delay=1).call_async(claim, on_retry=warn)

    Work whose failures are counted in a stored record, such as a job, asks `allows` and `delay` instead.
    """

    first_delay: float
    max_delay: float = 30
    max_attempts: float = math.inf
    max_seconds: float = math.inf
    errors: tuple[type[Exception], ...] = (Unavailable,)

    @classmethod
    def for_restarts(cls, settings: Settings) -> Self:
        """The operator's policy for work that is costly to start: a stage, a job or a predictor."""
        return cls(settings.backoff_seconds, max_attempts=settings.max_attempts)

    @classmethod
    def for_requests(cls, settings: Settings, *also: type[Exception]) -> Self:
        """The operator's policy for one request, which is cheap to repeat and so waits a quarter as long."""
        return cls(settings.backoff_seconds / 4, max_attempts=settings.max_attempts, errors=(Unavailable, *also))

    def allows(self, error: BaseException, failures: int) -> bool:
        """Whether to try again after this many failures, of which `error` was the last."""
        return isinstance(error, self.errors) and failures < self.max_attempts

    def delay(self, failures: int) -> float:
        """The seconds to wait after this many failures. It doubles with each."""
        return float(min(self.first_delay * 2 ** min(failures - 1, 32), self.max_delay))

    def call(self, attempt: Callable[[], T], on_retry: Callable[[Exception], object] | None = None) -> T:
        """Returns the first result of `attempt`, or raises its last error. `on_retry` is called before each wait."""
        return tenacity.Retrying(**self._arguments(on_retry))(attempt)

    async def call_async(
        self, attempt: Callable[[], Awaitable[T]], on_retry: Callable[[Exception], object] | None = None
    ) -> T:
        """`call`, for a coroutine."""

        async def awaited() -> T:  # tenacity does not await what a lambda returns
            return await attempt()

        return await tenacity.AsyncRetrying(**self._arguments(on_retry))(awaited)

    def _arguments(self, on_retry: Callable[[Exception], object] | None) -> dict[str, Any]:
        return {
            "retry": tenacity.retry_if_exception_type(self.errors),
            "stop": lambda state: (
                state.attempt_number >= self.max_attempts or state.seconds_since_start > self.max_seconds
            ),
            "wait": lambda state: self.delay(state.attempt_number),
            "before_sleep": lambda state: on_retry and on_retry(state.outcome.exception()),
            "reraise": True,
        }
