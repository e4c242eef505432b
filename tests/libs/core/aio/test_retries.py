import asyncio

import pytest

from greenroom.core.aio.retries import RetryPolicy
from greenroom.core.errors import BadInput, Unavailable


class Flaky:
    def __init__(self, *errors):
        self.errors, self.calls = list(errors), 0

    def __call__(self):
        self.calls += 1
        if self.errors:
            raise self.errors.pop(0)
        return "done"


@pytest.fixture(params=["sync", "async"])
def call(request):
    def call_async(policy, attempt, **options):
        return asyncio.run(policy.call_async(lambda: asyncio.to_thread(attempt), **options))

    return RetryPolicy.call if request.param == "sync" else call_async


def test_delays_double_up_to_the_longest():
    policy = RetryPolicy(first_delay=0.5, max_delay=3)
    assert [policy.delay(failures) for failures in (1, 2, 3, 4, 5000)] == [0.5, 1, 2, 3, 3]


def test_transient_errors_are_retried_and_reported(call):
    seen = []
    assert call(RetryPolicy(0), Flaky(Unavailable("a"), Unavailable("b")), on_retry=seen.append) == "done"
    assert [str(error) for error in seen] == ["a", "b"]


def test_other_errors_are_raised_at_once(call):
    with pytest.raises(BadInput):
        call(RetryPolicy(0), attempt := Flaky(BadInput("no")))
    assert attempt.calls == 1


def test_the_last_error_is_raised_when_the_attempts_are_used_up(call):
    with pytest.raises(Unavailable, match="2"):
        call(RetryPolicy(0, max_attempts=3), Flaky(*map(Unavailable, "01234")))


def test_retries_end_when_the_time_is_up(call):
    with pytest.raises(Unavailable):
        call(RetryPolicy(0.02, max_seconds=0.01), attempt := Flaky(*map(Unavailable, "01234")))
    assert attempt.calls <= 2
