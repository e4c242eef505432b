"""Durable workflows, which resume after a restart from their last finished step. They run on DBOS.

A workflow does all its input and output through `run_step`. Arguments and results are stored as JSON, so they are
plain values such as ids. A stored workflow is resumed by its name and by the names and the order of its steps.
"""

import asyncio
import contextlib
import contextvars
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar, cast

from dbos import DBOS, DBOSPortableJSONSerializer, SetWorkflowID

from greenroom.core.aio.retries import RetryPolicy
from greenroom.core.aio.tasks import cancel_and_wait
from greenroom.core.db import sqlite
from greenroom.core.errors import GreenroomError, as_greenroom_error
from greenroom.rpc.server import Host
from greenroom.rpc.status import translating_rpc_errors

T = TypeVar("T")
# Pinned: DBOS only recovers workflows of its own version, and would derive a new one from each release's code.
APPLICATION_VERSION = "1"
ADOPT_SECONDS, POLL_SECONDS, POOL_SIZE = 2, 0.2, 5
HISTORY = timedelta(days=7)
ENDED = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]
UNTIL_AVAILABLE = RetryPolicy(first_delay=1, max_delay=1)

log = logging.getLogger(__name__)


async def run_step(
    name: str,
    work: Callable[..., Awaitable[T]],
    *args: Any,
    retries: RetryPolicy = UNTIL_AVAILABLE,
    on_retry: Callable[[Exception], object] | None = None,
) -> T:
    """Runs `work(*args)` and stores its result or its error. A resumed workflow gets that again without the work."""

    async def attempt() -> T:
        with translating_rpc_errors():
            return await work(*args)

    return cast(T, _unwrap(await DBOS.run_step_async({"name": name}, _captured, retries.call_async, attempt, on_retry)))


class Workflows:
    def __init__(self) -> None:
        self._functions: dict[str, Any] = {}
        self._tasks: set[asyncio.Task[Any]] = set()

    def register(self, name: str, function: Callable[..., Awaitable[object]]) -> None:
        """Declares a workflow. It must be called before `running`."""

        async def workflow(*args: Any) -> object:
            if task := asyncio.current_task():
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)
            return await _captured(function, *args)

        self._functions[name] = DBOS.workflow(name=name)(workflow)

    async def start(self, name: str, workflow_id: str, *args: object) -> bool:
        """Starts a workflow unless one has this id. Returns False if that one has ended. Steps may call it too."""

        async def start() -> bool:
            if known := await DBOS.get_workflow_status_async(workflow_id):
                return known.status not in ENDED
            with SetWorkflowID(workflow_id):
                await DBOS.start_workflow_async(self._functions[name], *args)
            return True

        # An empty context keeps the workflow out of the caller's span and step.
        return await asyncio.shield(asyncio.create_task(start(), context=contextvars.Context()))

    async def result(self, workflow_id: str) -> Any:
        """Waits for a workflow to end, on any replica. Returns its result or raises its error."""
        handle: Any = await DBOS.retrieve_workflow_async(workflow_id)
        return _unwrap(await handle.get_result(polling_interval_sec=POLL_SECONDS))

    async def has_ended(self, workflow_id: str) -> bool:
        known = await DBOS.get_workflow_status_async(workflow_id)
        return known is not None and known.status in ENDED

    @contextlib.asynccontextmanager
    async def running(self, host: Host) -> AsyncIterator[None]:
        """Runs DBOS, which resumes interrupted workflows. Those still running at the exit resume at the next start."""

        async def adopt() -> None:
            """Resumes dead replicas' workflows. Replicas are listed last, so that a new one is not taken for dead."""
            if host.replica:
                pending = await DBOS.list_workflows_async(status="PENDING", load_input=False, load_output=False)
                if dead := {flow.executor_id or "" for flow in pending} - await host.replica.living():
                    await DBOS.recover_workflows_async([*dead])

        DBOS(
            config={
                "name": "greenroom",
                "system_database_url": _url(host),
                "sys_db_pool_size": POOL_SIZE if host.replica else None,
                "executor_id": host.replica.id if host.replica else None,
                "application_version": APPLICATION_VERSION,
                "serializer": DBOSPortableJSONSerializer(),
                "log_level": "ERROR",
            }
        )
        try:
            DBOS.launch()
            async with (
                host.loops.every(3600, "forgetting old workflows", _delete_old),
                host.loops.every(ADOPT_SECONDS, "adopting workflows", adopt),
            ):
                yield
        finally:
            logging.getLogger("dbos").setLevel(logging.CRITICAL)  # it would log each cancelled task
            await cancel_and_wait(*self._tasks)
            DBOS.destroy(destroy_registry=True)
            # DBOS made its pool the loop's default, and has shut it down. Other services still need one.
            asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor())


def _url(host: Host) -> str:
    if not host.settings.database:
        return sqlite.url_of(host.settings.home / "workflows.db")
    from greenroom.core.db import postgres

    return postgres.url_of(host.settings.database).render_as_string(hide_password=False)


async def _captured(work: Callable[..., Awaitable[object]], *args: Any) -> object:
    """Returns an error as a plain value, because DBOS would store the exception without its kind and its faults."""
    try:
        return await work(*args)
    except Exception as cause:
        error = as_greenroom_error(cause)
        log.warning("workflow %s failed: %s", DBOS.workflow_id, error, exc_info=error is not cause)
        return {"error": [error.kind, str(error), [[*fault] for fault in error.faults]]}


def _unwrap(outcome: object) -> object:
    if isinstance(outcome, dict) and "error" in outcome:
        raise GreenroomError.of_kind(*outcome["error"])
    return outcome


async def _delete_old() -> None:
    old = await DBOS.list_workflows_async(status=ENDED, end_time=(datetime.now(UTC) - HISTORY).isoformat(), limit=1000)
    if old:
        await DBOS.delete_workflows_async([workflow.workflow_id for workflow in old])
