"""The client for asyncio. Each method runs in a thread, and cancelling it cancels that thread's gRPC call."""

import asyncio
import contextvars
import functools
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, cast

from greenroom.client.api import admin, aliases, arena, chat, evaluations, jobs, panels, submissions
from greenroom.client.connection import Connection
from greenroom.core.settings import Settings
from greenroom.v1.gateway_pb2_grpc import GatewayServiceStub

P = ParamSpec("P")
T = TypeVar("T")
MAX_THREADS = 512  # further calls wait for a thread


class _CancelScope:
    """Tracks the gRPC call that one method's thread is waiting for, so that the event loop can cancel it."""

    def __init__(self) -> None:
        self._call: Any = None
        self._is_cancelled = False

    def start(self, method: Any, *arguments: Any, **options: Any) -> Any:
        is_stream = not hasattr(method, "future")
        self._call = call = (method if is_stream else method.future)(*arguments, **options)
        if self._is_cancelled:
            call.cancel()
            raise CancelledError
        return call if is_stream else call.result()

    def cancel(self) -> None:
        self._is_cancelled = True
        if self._call is not None:
            self._call.cancel()


_scope: contextvars.ContextVar[_CancelScope] = contextvars.ContextVar("scope")


class _CancellableStub:
    """Starts each of a stub's calls in the current cancel scope."""

    def __init__(self, stub: GatewayServiceStub) -> None:
        self._stub = stub

    def __getattr__(self, name: str) -> Any:
        return functools.partial(_scope.get().start, getattr(self._stub, name))


class _CancellableConnection(Connection):
    @property
    def stub(self) -> GatewayServiceStub:
        return cast(GatewayServiceStub, _CancellableStub(super().stub))


def _awaited(
    method: Callable[Concatenate[Connection, P], T],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    @functools.wraps(method)
    async def call(self: "AsyncClient", /, *arguments: P.args, **options: P.kwargs) -> T:
        connection, scope = await self._connected(), _CancelScope()
        try:
            return await self._run(scope, lambda: method(connection, *arguments, **options))
        finally:
            scope.cancel()

    return call


def _iterated(
    method: Callable[Concatenate[Connection, P], Iterator[T]],
) -> Callable[Concatenate["AsyncClient", P], AsyncGenerator[T, None]]:
    @functools.wraps(method)
    async def iterate(self: "AsyncClient", /, *arguments: P.args, **options: P.kwargs) -> AsyncGenerator[T, None]:
        connection, scope = await self._connected(), _CancelScope()
        try:
            items = await self._run(scope, lambda: method(connection, *arguments, **options))
            while (item := await self._run(scope, lambda: next(items, None))) is not None:
                yield item
        finally:
            scope.cancel()

    return iterate


class AsyncClient:
    """Client for asyncio, with the same methods. Await them, or use `async for` on those that yield.

    Cancelling a task cancels its call on the server. Callbacks such as `on_progress` run in another thread.
    """

    def __init__(self, address: str | None = None, *, token: str = "", settings: Settings | None = None) -> None:
        self._threads = ThreadPoolExecutor(MAX_THREADS, "greenroom")
        self._connection = self._threads.submit(_CancellableConnection, address, token, settings)

    async def __aenter__(self) -> Self:
        await self._connected()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        self._threads.shutdown(wait=False)
        (await self._connected()).close()

    async def _connected(self) -> Connection:
        return await asyncio.shield(asyncio.wrap_future(self._connection))

    async def _run(self, scope: _CancelScope, work: Callable[[], T]) -> T:
        (context := contextvars.copy_context()).run(_scope.set, scope)
        return await asyncio.wrap_future(self._threads.submit(context.run, work))

    submit = _awaited(submissions.submit)
    resubmit = _awaited(submissions.resubmit)
    blend = _awaited(submissions.blend)
    get = _awaited(submissions.get)
    latest = _awaited(submissions.latest)
    watch = _iterated(submissions.watch)
    wait = _awaited(submissions.wait_submission)
    events = _iterated(submissions.events)
    trace = _awaited(submissions.trace)
    profile = _awaited(submissions.profile)
    score = _awaited(submissions.score)
    retry = _awaited(submissions.retry)
    cancel = _awaited(submissions.cancel)
    deactivate = _awaited(submissions.deactivate)
    redeploy = _awaited(submissions.redeploy)
    teardown = _awaited(submissions.teardown)
    export = _awaited(submissions.export)
    submissions = _iterated(submissions.submissions)
    stream_chat = _iterated(chat.stream_chat)
    render = _awaited(chat.render)
    chat = _awaited(chat.chat)
    battle = _awaited(arena.battle)
    arena_chat = _awaited(arena.arena_chat)
    vote = _awaited(arena.vote)
    run_arena = _awaited(arena.run_arena)
    import_votes = _awaited(arena.import_votes)
    battles = _iterated(arena.battles)
    leaderboard = _awaited(arena.leaderboard)
    compare = _awaited(arena.compare)
    retire = _awaited(arena.retire)
    create_alias = _awaited(aliases.create_alias)
    promote = _awaited(aliases.promote)
    roll_back = _awaited(aliases.roll_back)
    delete_alias = _awaited(aliases.delete_alias)
    challenge = _awaited(aliases.challenge)
    aliases = _awaited(aliases.aliases)
    evaluate = _awaited(evaluations.evaluate)
    evaluation = _awaited(evaluations.evaluation)
    watch_evaluation = _iterated(evaluations.watch_evaluation)
    wait_evaluation = _awaited(evaluations.wait_evaluation)
    evaluation_events = _iterated(evaluations.evaluation_events)
    transcripts = _iterated(evaluations.transcripts)
    retry_evaluation = _awaited(evaluations.retry_evaluation)
    cancel_evaluation = _awaited(evaluations.cancel_evaluation)
    evaluations = _iterated(evaluations.evaluations)
    train = _awaited(jobs.train)
    merge = _awaited(jobs.merge)
    job = _awaited(jobs.job)
    watch_job = _iterated(jobs.watch_job)
    job_events = _iterated(jobs.job_events)
    wait_job = _awaited(jobs.wait_job)
    retry_job = _awaited(jobs.retry_job)
    cancel_job = _awaited(jobs.cancel_job)
    teardown_job = _awaited(jobs.teardown_job)
    queue = _awaited(jobs.queue)
    jobs = _iterated(jobs.jobs)
    run_panel = _awaited(panels.run_panel)
    panel = _awaited(panels.panel)
    watch_panel = _iterated(panels.watch_panel)
    wait_panel = _awaited(panels.wait_panel)
    retry_panel = _awaited(panels.retry_panel)
    cancel_panel = _awaited(panels.cancel_panel)
    teardown_panel = _awaited(panels.teardown_panel)
    submit_panel = _awaited(panels.submit_panel)
    panels = _iterated(panels.panels)
    status = _awaited(admin.status)
    collect_garbage = _awaited(admin.collect_garbage)
    create_token = _awaited(admin.create_token)
    tokens = _awaited(admin.tokens)
    revoke_token = _awaited(admin.revoke_token)
