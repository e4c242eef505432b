"""The pipeline and the background stages as durable workflows. This is the only module that knows DBOS."""

import asyncio
import contextlib
import contextvars
import logging
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from typing import Any

from dbos import DBOS, DBOSPortableJSONSerializer, SetWorkflowID
from tenacity import retry, retry_if_exception_type, wait_fixed

from greenroom.core.aio.tasks import stop
from greenroom.core.db import sqlite
from greenroom.core.errors import Unavailable
from greenroom.gateway.submissions.states import STAGES
from greenroom.rpc.server import Host

# Pinned: DBOS only recovers workflows of its own version, and would derive a new one from each release's code.
APPLICATION_VERSION = "1"
ADOPT_SECONDS = 2
CONNECTIONS = 5
HISTORY = timedelta(days=7)
ENDED = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]


class Workflows:
    """Steps take and return plain values. What a stage makes is in the submission's case."""

    def __init__(
        self,
        run_stage: Callable[[str, str], Coroutine[Any, Any, bool]],
        conclude: Callable[[str], Coroutine[Any, Any, None]],
    ) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()
        # A stage counts its own passing faults. What is left is the database being away, which is waited out.
        patient = retry(retry=retry_if_exception_type(Unavailable), wait=wait_fixed(1))
        run_stage, conclude = patient(run_stage), patient(conclude)

        @DBOS.workflow(name="pipeline")
        async def pipeline(submission_id: str) -> None:
            self._note_task()
            for stage in STAGES:
                if not await DBOS.run_step_async({"name": stage}, run_stage, submission_id, stage):
                    break
            await DBOS.run_step_async({"name": "conclude"}, conclude, submission_id)

        @DBOS.workflow(name="background")
        async def background(submission_id: str, stage: str) -> None:
            self._note_task()
            await DBOS.run_step_async({"name": stage}, run_stage, submission_id, stage)

        self._pipeline, self._background = pipeline, background

    async def start(self, submission_id: str, run: int) -> bool:
        """Starts a run of the pipeline unless it has been started. False if it has ended."""
        return await _start(f"{submission_id}/{run}", self._pipeline, submission_id)

    async def start_background(self, submission_id: str, stage: str, run: int) -> bool:
        return await _start(f"{submission_id}/{stage}/{run}", self._background, submission_id, stage)

    def _note_task(self) -> None:
        if task := asyncio.current_task():
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    @contextlib.asynccontextmanager
    async def running(self, host: Host) -> AsyncIterator[None]:
        """Takes up the workflows that an earlier process left, and leaves its own to the next."""

        async def adopt() -> None:
            """The workflows first: a replica that starts one meanwhile is then among the living."""
            if host.replica:
                pending = await DBOS.list_workflows_async(status="PENDING", load_input=False, load_output=False)
                if dead := {flow.executor_id or "" for flow in pending} - await host.replica.living():
                    await DBOS.recover_workflows_async([*dead])

        DBOS(
            config={
                "name": "greenroom",
                "system_database_url": _url(host),
                "sys_db_pool_size": CONNECTIONS if host.replica else None,
                "executor_id": host.replica.id if host.replica else None,
                "application_version": APPLICATION_VERSION,
                "serializer": DBOSPortableJSONSerializer(),
                "log_level": "ERROR",
            }
        )
        try:
            DBOS.launch()
            async with (
                host.loops.every(3600, "forgetting old workflows", _forget_old),
                host.loops.every(ADOPT_SECONDS, "adopting workflows", adopt),
            ):
                yield
        finally:
            logging.getLogger("dbos").setLevel(logging.CRITICAL)  # it reports each cancelled task
            await stop(*self._tasks)
            DBOS.destroy(destroy_registry=True)
            # DBOS made its pool the loop's default, and has shut it down. Other services still need one.
            asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor())


def _url(host: Host) -> str:
    if not host.settings.database:
        return sqlite.url_of(host.settings.home / "workflows.db")
    from greenroom.core.db import postgres

    return postgres.url_of(host.settings.database).render_as_string(hide_password=False)


async def _start(workflow_id: str, workflow: Callable[..., Coroutine[Any, Any, None]], *arguments: str) -> bool:
    async def start() -> bool:
        if known := await DBOS.get_workflow_status_async(workflow_id):
            return known.status not in ENDED
        with SetWorkflowID(workflow_id):
            await DBOS.start_workflow_async(workflow, *arguments)
        return True

    return await asyncio.create_task(start(), context=contextvars.Context())  # outside the caller's span and step


async def _forget_old() -> None:
    old = await DBOS.list_workflows_async(status=ENDED, end_time=(datetime.now(UTC) - HISTORY).isoformat(), limit=1000)
    if old:
        await DBOS.delete_workflows_async([workflow.workflow_id for workflow in old])
