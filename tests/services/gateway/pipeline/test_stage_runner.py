"""The stage runner with stages that the tests write, on a real database."""

import asyncio
from pathlib import Path
from types import SimpleNamespace

import pytest

from greenroom import gateway
from greenroom.core.db.database import Database
from greenroom.core.errors import Unavailable, WrongState
from greenroom.core.telemetry.setup import Telemetry
from greenroom.gateway.pipeline import stage_runner
from greenroom.gateway.pipeline.stages.base import StageDefinition
from greenroom.gateway.pipeline.stages.registry import add_pipeline_stages
from greenroom.gateway.submissions import builder
from greenroom.gateway.submissions.repository import SubmissionRepository
from greenroom.gateway.submissions.states import StageResult
from greenroom.v1.gateway_pb2 import CreateSubmissionRequest
from greenroom.v1.resources_pb2 import Progress

pytestmark = pytest.mark.anyio
ID = "a-b_v1"


async def database_with_a_submission(settings):
    database = Database(settings, Path(gateway.__file__).parent)
    add_pipeline_stages(record := builder.first_version(CreateSubmissionRequest(model="a/b")))
    await SubmissionRepository(database, None).create(record, "", "", [])
    return database


async def run_as_preflight(work, settings, database):
    """Runs `work` in a gateway of its own."""
    telemetry = Telemetry("gateway", settings.model_copy(update={"database": ""}))
    host = SimpleNamespace(settings=settings, telemetry=telemetry)
    runner = stage_runner.StageRunner(host, SubmissionRepository(database, None), [])
    return await runner.run(ID, StageDefinition("preflight", work))


async def stored(database):
    """The submission as another replica reads it."""
    return (await SubmissionRepository(database, None).get(ID)).submission


async def test_a_gateway_that_was_taken_over_changes_nothing_when_it_wakes(database_settings):
    database, asleep, woken = await database_with_a_submission(database_settings), asyncio.Event(), asyncio.Event()

    async def hanging(context):
        asleep.set()
        await woken.wait()
        raise WrongState("too late")

    async def healthy(context):
        context.record.submission.model_size = "1B"
        return StageResult("fine")

    first = asyncio.create_task(run_as_preflight(hanging, database_settings, database))
    await asleep.wait()
    assert await run_as_preflight(healthy, database_settings, database)
    woken.set()
    assert await first
    submission = await stored(database)
    assert (submission.model_size, submission.HasField("error"), submission.stages[0].attempts) == ("1B", False, 2)


async def test_a_running_stage_outlasts_an_outage_of_the_database(settings, monkeypatch):
    database, refused = await database_with_a_submission(settings), []

    def unavailable(work, writes):
        refused.append(writes)
        raise Unavailable("the database cannot be used")

    async def work(context):
        with monkeypatch.context() as outage:
            outage.setattr(database, "transact", unavailable)
            await context.on_progress(Progress(activity="reading"))
            while False not in refused:  # until the check for a cancellation has failed too
                await asyncio.sleep(0.01)
            await asyncio.sleep(0.05)
        return StageResult("fine")

    assert await run_as_preflight(work, settings, database)
    assert (await stored(database)).stages[0].attempts == 1


@pytest.mark.parametrize(("interval", "last_saved"), [(3600, 1), (-1, 50)])
async def test_progress_shows_at_once_but_is_saved_only_at_intervals(settings, monkeypatch, interval, last_saved):
    monkeypatch.setattr(stage_runner, "SAVE_PROGRESS_SECONDS", interval)
    database, seen = await database_with_a_submission(settings), []

    async def work(context):
        for progress in [*({"activity": "reading", "done": n} for n in range(1, 51)), {"activity": "waiting for cpu"}]:
            await context.on_progress(Progress(**progress))
            here, elsewhere = (await context.submissions.get(ID)).submission, await stored(database)
            seen.append((here.stages[0].progress, elsewhere.stages[0].progress))
        return StageResult("fine")

    assert await run_as_preflight(work, settings, database)
    assert [here.done for here, _ in seen[:50]] == [*range(1, 51)]
    assert (seen[49][1].done, seen[50][1].activity) == (last_saved, "waiting for cpu")
    assert not (await stored(database)).stages[0].HasField("progress")
