"""The pipeline as a durable workflow. This is the only module that knows DBOS."""

import asyncio
import contextlib
import contextvars
import logging
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from dbos import DBOS, DBOSPortableJSONSerializer, SetWorkflowID

from greenroom.core.chores import regularly, stop
from greenroom.core.database import sqlite_url
from greenroom.gateway.records import STAGES

# Pinned: DBOS only recovers workflows of its own version, and would derive a new one from each release's code.
APPLICATION_VERSION = "1"
HISTORY = timedelta(days=7)
ENDED = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]


class Workflows:
    """Steps take and return plain values. What a stage makes is in the submission's case."""

    def __init__(
        self,
        run_stage: Callable[[str, str], Coroutine[Any, Any, bool]],
        conclude: Callable[[str], Coroutine[Any, Any, None]],
    ) -> None:
        self._tasks: set[asyncio.Task[Any] | None] = set()

        @DBOS.workflow(name="pipeline")
        async def pipeline(submission_id: str) -> None:
            self._tasks.add(task := asyncio.current_task())
            try:
                for stage in STAGES:
                    if not await DBOS.run_step_async({"name": stage}, run_stage, submission_id, stage):
                        break
                await DBOS.run_step_async({"name": "conclude"}, conclude, submission_id)
            finally:
                self._tasks.discard(task)

        self._pipeline = pipeline

    async def start(self, submission_id: str, run: int) -> bool:
        """Starts a run of the pipeline unless it has been started. False if it has ended."""

        async def start() -> None:
            with SetWorkflowID(workflow_id):
                await DBOS.start_workflow_async(self._pipeline, submission_id)

        workflow_id = f"{submission_id}/{run}"
        if known := await DBOS.get_workflow_status_async(workflow_id):
            return known.status not in ENDED
        await asyncio.create_task(start(), context=contextvars.Context())  # outside the caller's span
        return True

    @contextlib.asynccontextmanager
    async def running(self, home: Path) -> AsyncIterator[None]:
        """Takes up the workflows that an earlier process left, and leaves its own to the next."""
        DBOS(
            config={
                "name": "greenroom",
                "system_database_url": sqlite_url(home / "workflows.db"),
                "application_version": APPLICATION_VERSION,
                "serializer": DBOSPortableJSONSerializer(),
                "log_level": "ERROR",
            }
        )
        try:
            DBOS.launch()
            async with regularly(_forget_old):
                yield
        finally:
            logging.getLogger("dbos").setLevel(logging.CRITICAL)  # it reports each cancelled task
            await stop(*filter(None, self._tasks))
            DBOS.destroy(destroy_registry=True)
            # DBOS made its pool the loop's default, and has shut it down. Other services still need one.
            asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor())


async def _forget_old() -> None:
    old = await DBOS.list_workflows_async(status=ENDED, end_time=(datetime.now(UTC) - HISTORY).isoformat(), limit=1000)
    if old:
        await DBOS.delete_workflows_async([workflow.workflow_id for workflow in old])
