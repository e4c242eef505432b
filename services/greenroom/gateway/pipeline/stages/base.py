"""What a stage is, and what it is given."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from greenroom.gateway.submissions.repository import SubmissionRepository
from greenroom.gateway.submissions.states import StageResult
from greenroom.rpc.server import Host
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.resources_pb2 import Progress
from greenroom.workers.devices import Device


@dataclass(frozen=True)
class StageContext:
    record: Case
    host: Host
    devices: list[Device]
    submissions: SubmissionRepository
    hub_token: str
    on_progress: Callable[[Progress], Awaitable[None]]


@dataclass
class StageDefinition:
    """`run` must be safe to repeat. It is retried if it raises Unavailable, and fails on any other error.

    A pipeline stage edits `context.record`, which is saved when the stage ends. A background stage runs while others
    change the submission, so it saves its results itself, through `context.submissions`.
    """

    name: str
    run: Callable[[StageContext], Awaitable[StageResult]]
    is_background: bool = False
    retry_from: str = ""  # the earlier stage at which `greenroom retry` starts after this one has failed
    result_fields: tuple[str, ...] = ()  # of a background stage: cleared when it is run again
