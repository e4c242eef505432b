"""The blocking client. Its methods are written in `api/`."""

import functools
from collections.abc import Callable
from typing import Concatenate, ParamSpec, Self, TypeVar

from greenroom.client.api import admin, aliases, arena, chat, evaluations, jobs, panels, submissions
from greenroom.client.connection import Connection
from greenroom.core.settings import Settings
from greenroom.v1.gateway_pb2_grpc import GatewayServiceStub

P = ParamSpec("P")
T = TypeVar("T")


def _bound(function: Callable[Concatenate[Connection, P], T]) -> Callable[Concatenate["Client", P], T]:
    """Makes a method that calls `function` with the client's connection."""

    @functools.wraps(function)
    def method(self: "Client", /, *arguments: P.args, **options: P.kwargs) -> T:
        return function(self._connection, *arguments, **options)

    return method


class Client:
    """Talks to the gateway at `address` or GREENROOM_ADDRESS. With neither, it starts the embedded mesh and uses that.

    Methods return the protos' messages, and raise GreenroomError. Work that fails, such as a job, raises nothing: its
    record has the `error`. These rules hold for every method:

    - A spec or a conversation is its message, or a dict with the same keys.
    - A model is a Hugging Face repo (`@revision` optional), a folder, an s3:// URI or a job's id.
    - An alias can stand for a submission's id, and the first 8 characters or more for a job's.
    - `wait=False` returns as soon as the work has started. `check=True` only validates, and starts nothing.
    - Where `judge` chooses whose votes count, it is "people" or a judge's name.
    - `on_progress` and `on_upload` are called with an activity, how much of it is done, and the total (0 if unknown).
    """

    def __init__(self, address: str | None = None, *, token: str = "", settings: Settings | None = None) -> None:
        self._connection = Connection(address, token, settings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the connection. The mesh and its work keep running."""
        self._connection.close()

    @property
    def stub(self) -> GatewayServiceStub:
        """The generated gRPC stub, with this client's credentials. Its methods raise grpc.RpcError."""
        return self._connection.stub

    submit = _bound(submissions.submit)
    resubmit = _bound(submissions.resubmit)
    blend = _bound(submissions.blend)
    get = _bound(submissions.get)
    latest = _bound(submissions.latest)
    watch = _bound(submissions.watch)
    wait = _bound(submissions.wait_submission)
    events = _bound(submissions.events)
    trace = _bound(submissions.trace)
    profile = _bound(submissions.profile)
    score = _bound(submissions.score)
    retry = _bound(submissions.retry)
    cancel = _bound(submissions.cancel)
    deactivate = _bound(submissions.deactivate)
    redeploy = _bound(submissions.redeploy)
    teardown = _bound(submissions.teardown)
    export = _bound(submissions.export)
    submissions = _bound(submissions.submissions)
    stream_chat = _bound(chat.stream_chat)
    render = _bound(chat.render)
    chat = _bound(chat.chat)
    battle = _bound(arena.battle)
    arena_chat = _bound(arena.arena_chat)
    vote = _bound(arena.vote)
    run_arena = _bound(arena.run_arena)
    import_votes = _bound(arena.import_votes)
    battles = _bound(arena.battles)
    leaderboard = _bound(arena.leaderboard)
    compare = _bound(arena.compare)
    retire = _bound(arena.retire)
    create_alias = _bound(aliases.create_alias)
    promote = _bound(aliases.promote)
    roll_back = _bound(aliases.roll_back)
    delete_alias = _bound(aliases.delete_alias)
    challenge = _bound(aliases.challenge)
    aliases = _bound(aliases.aliases)
    evaluate = _bound(evaluations.evaluate)
    evaluation = _bound(evaluations.evaluation)
    watch_evaluation = _bound(evaluations.watch_evaluation)
    wait_evaluation = _bound(evaluations.wait_evaluation)
    evaluation_events = _bound(evaluations.evaluation_events)
    transcripts = _bound(evaluations.transcripts)
    retry_evaluation = _bound(evaluations.retry_evaluation)
    cancel_evaluation = _bound(evaluations.cancel_evaluation)
    evaluations = _bound(evaluations.evaluations)
    train = _bound(jobs.train)
    merge = _bound(jobs.merge)
    job = _bound(jobs.job)
    watch_job = _bound(jobs.watch_job)
    job_events = _bound(jobs.job_events)
    wait_job = _bound(jobs.wait_job)
    retry_job = _bound(jobs.retry_job)
    cancel_job = _bound(jobs.cancel_job)
    teardown_job = _bound(jobs.teardown_job)
    queue = _bound(jobs.queue)
    jobs = _bound(jobs.jobs)
    run_panel = _bound(panels.run_panel)
    panel = _bound(panels.panel)
    watch_panel = _bound(panels.watch_panel)
    wait_panel = _bound(panels.wait_panel)
    retry_panel = _bound(panels.retry_panel)
    cancel_panel = _bound(panels.cancel_panel)
    teardown_panel = _bound(panels.teardown_panel)
    submit_panel = _bound(panels.submit_panel)
    panels = _bound(panels.panels)
    status = _bound(admin.status)
    collect_garbage = _bound(admin.collect_garbage)
    create_token = _bound(admin.create_token)
    tokens = _bound(admin.tokens)
    revoke_token = _bound(admin.revoke_token)
