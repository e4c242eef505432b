import asyncio
from pathlib import Path
from types import SimpleNamespace

from greenroom import gateway
from greenroom.core.db.database import Database
from greenroom.core.errors import Unavailable, WrongState
from greenroom.core.telemetry.setup import Telemetry
from greenroom.gateway.pipeline.stage_runner import StageRunner
from greenroom.gateway.pipeline.stages import Outcome
from greenroom.gateway.submissions import builder
from greenroom.gateway.submissions.repository import SubmissionRepository
from greenroom.v1.gateway_pb2 import CreateSubmissionRequest
from greenroom.v1.resources_pb2 import Progress


def test_a_gateway_that_was_taken_over_changes_nothing_when_it_wakes(either):
    host = SimpleNamespace(settings=either, telemetry=Telemetry("gateway", either.model_copy(update={"database": ""})))

    def gateway_with(preflight):
        return StageRunner(host, SubmissionRepository(database, None), SimpleNamespace(preflight=preflight), None)

    async def scenario():
        cases, asleep, woken = SubmissionRepository(database, None), asyncio.Event(), asyncio.Event()
        await cases.create(builder.first_version(CreateSubmissionRequest(model="a/b")), "", "", [])

        async def hanging(case, _):
            asleep.set()
            await woken.wait()
            raise WrongState("too late")

        async def sound(case, _):
            case.submission.model_size = "1B"
            return Outcome("fine")

        first = asyncio.create_task(gateway_with(hanging).run("a-b_v1", "preflight"))
        await asleep.wait()
        assert await gateway_with(sound).run("a-b_v1", "preflight")
        woken.set()
        assert await first
        record = (await cases.get("a-b_v1")).submission
        assert (record.model_size, record.HasField("error"), record.stages[0].attempts) == ("1B", False, 2)

    database = Database(either, Path(gateway.__file__).parent)
    asyncio.run(scenario())


def test_a_running_stage_outlasts_an_outage_of_the_database(settings, monkeypatch):
    host = SimpleNamespace(settings=settings, telemetry=Telemetry("gateway", settings))
    database, refused = Database(settings, Path(gateway.__file__).parent), []

    def away(work, writes):
        refused.append(writes)
        raise Unavailable("the database cannot be used")

    async def preflight(case, on_progress):
        with monkeypatch.context() as outage:
            outage.setattr(database, "transact", away)
            await on_progress(Progress(activity="reading"))
            while False not in refused:  # the look for a cancellation
                await asyncio.sleep(0.01)
            await asyncio.sleep(0.05)
        return Outcome("fine")

    async def scenario():
        await (cases := SubmissionRepository(database, None)).create(
            builder.first_version(CreateSubmissionRequest(model="a/b")), "", "", []
        )
        assert await StageRunner(host, cases, SimpleNamespace(preflight=preflight), None).run("a-b_v1", "preflight")
        assert (await cases.get("a-b_v1")).submission.stages[0].attempts == 1

    asyncio.run(scenario())
