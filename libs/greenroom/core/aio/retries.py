"""How a call that met a passing fault is repeated."""

from typing import Any

from tenacity import retry_if_exception_type, stop_after_attempt, wait_exponential

from greenroom.core.errors import Unavailable
from greenroom.core.settings import Settings

LONGEST_SECONDS = 30


def policy(settings: Settings, *also: type[Exception]) -> dict[str, Any]:
    """The arguments of tenacity's Retrying and AsyncRetrying."""
    return {
        "retry": retry_if_exception_type((Unavailable, *also)),
        "stop": stop_after_attempt(settings.max_attempts),
        "wait": wait_exponential(settings.backoff_seconds / 4, max=LONGEST_SECONDS),
        "reraise": True,
    }


def pause(settings: Settings, failures: int) -> float:
    """The seconds to wait before a stage, a predictor or a job is started again."""
    return float(min(settings.backoff_seconds * 2 ** min(failures - 1, 32), LONGEST_SECONDS))
