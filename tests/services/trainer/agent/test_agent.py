"""The agent and its reporter, against a fake trainer and a fake job process."""

import asyncio
import contextlib
import types

import pytest
from opentelemetry import trace

from greenroom.core.aio.retries import RetryPolicy
from greenroom.core.errors import Aborted, Exhausted, OutOfMemory, Unavailable
from greenroom.trainer.agent import agent, reporter
from greenroom.trainer.agent.reporter import Reporter, TrainerClient
from greenroom.v1.trainer_pb2 import Claim, News
from greenroom.workers.devices import Device

JOB = {"job_id": "ab" * 32, "trace_id": "cd" * 16, "devices": ["cpu"]}
CLAIM = Claim(order={"kind": "train", "job": JOB}, lease_seconds=1)


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr(agent, "RECONNECT", RetryPolicy(0, errors=agent.RECONNECT.errors))
    monkeypatch.setattr(reporter, "RESEND", RetryPolicy(0))


@pytest.mark.parametrize(
    ("error", "is_transient", "is_out_of_memory"),
    [
        (OutOfMemory("in any words"), False, True),
        (Exhausted("the device ran out of memory"), False, False),
        (Unavailable("the process was killed"), True, False),
    ],
)
def test_an_agent_reconnects_and_reports_a_failure_by_its_class(
    error, is_transient, is_out_of_memory, settings, monkeypatch
):
    answers, stopped = [Unavailable("not up yet"), CLAIM], asyncio.Queue()

    async def claim(_):
        answer = answers.pop(0) if answers else await asyncio.Future()
        if isinstance(answer, Exception):
            raise answer
        return answer

    async def report(request):
        for update in request.news:
            if update.HasField("stopped"):
                stopped.put_nowait(update.stopped)

    def launch(*_):
        raise error

    async def run():
        budget = types.SimpleNamespace(lease=lambda *_, **__: contextlib.nullcontext())
        telemetry, devices = types.SimpleNamespace(tracer=trace.NoOpTracer()), [Device("cpu", "a CPU", 2**30)]
        async with agent.Agent("one", devices, TrainerClient(claim, report), budget, settings, telemetry).working():
            return await asyncio.wait_for(stopped.get(), 30)

    monkeypatch.setattr(agent, "launcher", lambda _: launch)
    found = asyncio.run(run())
    assert found.failure.message == str(error)
    assert (found.is_passing, found.is_out_of_memory) == (is_transient, is_out_of_memory)


def test_a_reporter_resends_after_an_error_and_renews_the_lease_until_it_is_lost():
    requests, errors = [], [OSError("no network"), None, None, Aborted("the job is cancelled")]

    async def report(request):
        requests.append((request.sent_before, [update.note for update in request.news]))
        if error := errors.pop(0):
            raise error

    sender = Reporter(CLAIM, TrainerClient(None, report))
    sender.add(News(note="first"))
    with pytest.raises(Aborted):
        asyncio.run(sender.keep_sending())
    assert requests == [(0, ["first"]), (0, ["first"]), (1, []), (1, [])]
