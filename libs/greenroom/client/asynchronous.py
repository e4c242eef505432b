"""The client for asyncio. Each method is Client's own, run in a thread whose calls a cancellation ends."""

import asyncio
import contextvars
import functools
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from greenroom.client.client import Client
from greenroom.core.settings import Settings

P = ParamSpec("P")
T = TypeVar("T")
MOST_AT_ONCE = 512  # further calls wait for a thread


class _Scope:
    """The call that one method is waiting for."""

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


_scope: contextvars.ContextVar[_Scope] = contextvars.ContextVar("scope")


class _ScopedClient(Client):
    def _connect(self, address: str) -> None:
        super()._connect(address)
        for name, method in vars(self.stub).items():
            setattr(self.stub, name, functools.partial(lambda own, *a, **k: _scope.get().start(own, *a, **k), method))


def _awaited(
    method: Callable[Concatenate[Client, P], T],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    @functools.wraps(method)
    async def call(self: "AsyncClient", /, *arguments: P.args, **options: P.kwargs) -> T:
        client, scope = await self._connected(), _Scope()
        try:
            return await self._run(scope, lambda: method(client, *arguments, **options))
        finally:
            scope.cancel()

    return call


def _iterated(
    method: Callable[Concatenate[Client, P], Iterator[T]],
) -> Callable[Concatenate["AsyncClient", P], AsyncGenerator[T, None]]:
    @functools.wraps(method)
    async def iterate(self: "AsyncClient", /, *arguments: P.args, **options: P.kwargs) -> AsyncGenerator[T, None]:
        client, scope = await self._connected(), _Scope()
        try:
            items = await self._run(scope, lambda: method(client, *arguments, **options))
            while (item := await self._run(scope, lambda: next(items, None))) is not None:
                yield item
        finally:
            scope.cancel()

    return iterate


class AsyncClient:
    """As Client. Await what that returns, and use `async for` where it iterates. Callbacks run in a thread."""

    def __init__(self, address: str | None = None, *, token: str = "", settings: Settings | None = None) -> None:
        self._threads = ThreadPoolExecutor(MOST_AT_ONCE, "greenroom")
        self._client = self._threads.submit(_ScopedClient, address, token=token, settings=settings)

    async def __aenter__(self) -> Self:
        await self._connected()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        self._threads.shutdown(wait=False)
        (await self._connected()).close()

    async def _connected(self) -> Client:
        return await asyncio.shield(asyncio.wrap_future(self._client))

    async def _run(self, scope: _Scope, work: Callable[[], T]) -> T:
        (context := contextvars.copy_context()).run(_scope.set, scope)
        return await asyncio.wrap_future(self._threads.submit(context.run, work))

    aliases = _awaited(Client.aliases)
    arena_chat = _awaited(Client.arena_chat)
    battle = _awaited(Client.battle)
    battles = _iterated(Client.battles)
    blend = _awaited(Client.blend)
    cancel = _awaited(Client.cancel)
    cancel_job = _awaited(Client.cancel_job)
    cancel_panel = _awaited(Client.cancel_panel)
    challenge = _awaited(Client.challenge)
    chat = _awaited(Client.chat)
    collect_garbage = _awaited(Client.collect_garbage)
    compare = _awaited(Client.compare)
    create_alias = _awaited(Client.create_alias)
    create_token = _awaited(Client.create_token)
    deactivate = _awaited(Client.deactivate)
    delete_alias = _awaited(Client.delete_alias)
    events = _iterated(Client.events)
    export = _awaited(Client.export)
    get = _awaited(Client.get)
    import_votes = _awaited(Client.import_votes)
    job = _awaited(Client.job)
    job_events = _iterated(Client.job_events)
    jobs = _iterated(Client.jobs)
    latest = _awaited(Client.latest)
    leaderboard = _awaited(Client.leaderboard)
    merge = _awaited(Client.merge)
    panel = _awaited(Client.panel)
    panels = _iterated(Client.panels)
    profile = _awaited(Client.profile)
    promote = _awaited(Client.promote)
    queue = _awaited(Client.queue)
    redeploy = _awaited(Client.redeploy)
    render = _awaited(Client.render)
    resubmit = _awaited(Client.resubmit)
    retire = _awaited(Client.retire)
    retry = _awaited(Client.retry)
    retry_job = _awaited(Client.retry_job)
    retry_panel = _awaited(Client.retry_panel)
    revoke_token = _awaited(Client.revoke_token)
    roll_back = _awaited(Client.roll_back)
    run_arena = _awaited(Client.run_arena)
    run_panel = _awaited(Client.run_panel)
    score = _awaited(Client.score)
    status = _awaited(Client.status)
    stream_chat = _iterated(Client.stream_chat)
    submissions = _iterated(Client.submissions)
    submit = _awaited(Client.submit)
    submit_panel = _awaited(Client.submit_panel)
    teardown = _awaited(Client.teardown)
    teardown_job = _awaited(Client.teardown_job)
    teardown_panel = _awaited(Client.teardown_panel)
    tokens = _awaited(Client.tokens)
    trace = _awaited(Client.trace)
    train = _awaited(Client.train)
    vote = _awaited(Client.vote)
    wait = _awaited(Client.wait)
    wait_job = _awaited(Client.wait_job)
    wait_panel = _awaited(Client.wait_panel)
    watch = _iterated(Client.watch)
    watch_job = _iterated(Client.watch_job)
    watch_panel = _iterated(Client.watch_panel)
