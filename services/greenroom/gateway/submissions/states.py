"""Reads and changes the status of a submission and of its stages. Nothing here does input or output."""

from typing import NamedTuple

from greenroom.core.errors import WrongState
from greenroom.core.io.proto_json import enum_label
from greenroom.formats.profiles import kl_limit, over_limit
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.submission_pb2 import Event, Stage, Submission

UNFINISHED = (Stage.STATUS_PENDING, Stage.STATUS_RUNNING)
COMMAND_TO_DEPLOY = {Submission.STATUS_INACTIVE: "redeploy", Submission.STATUS_FAILED: "retry"}


class StageResult(NamedTuple):
    """What a successful stage writes to the submission's log."""

    summary: str
    cached: bool = False
    warning: str = ""


def change_status(record: Case, status: Submission.Status.ValueType, reason: str) -> list[Event]:
    before = enum_label(record.submission, "status")
    record.submission.status = status
    level = "error" if status == Submission.STATUS_FAILED else "info"
    return [Event(level=level, message=f"{before} -> {enum_label(record.submission, 'status')}: {reason}")]


def require_status(submission: Submission, verb: str, *allowed: Submission.Status.ValueType) -> None:
    """Raises WrongState unless the status is allowed. `verb` completes "to be ...", as in "to be retried"."""
    if submission.status in allowed:
        return
    name, command = submission.submission_id, COMMAND_TO_DEPLOY.get(submission.status)
    advice = f" (`greenroom {command} {name}`)" if command and Submission.STATUS_DEPLOYED in allowed else ""
    choices = " or ".join(enum_label(Submission(status=status), "status") for status in allowed)
    raise WrongState(f"{name} is {enum_label(submission, 'status')}; to be {verb} it must be {choices}{advice}")


def waived_kl_limit(record: Case) -> str | None:
    """How a submission that was stored for an evaluation exceeds its KL limit, if it does."""
    return over_limit(record.submission.receipt, kl_limit(record.spec)) if record.store_only else None


def is_pending(record: Case) -> bool:
    return record.submission.status == Submission.STATUS_PENDING


def find_stage(record: Case, name: str) -> Stage:
    return next(stage for stage in record.submission.stages if stage.name == name)


def reset_stage(record: Case, name: str) -> None:
    """Makes a stage pending, and adds it if the record lacks it. Its count of attempts is kept."""
    stages = record.submission.stages
    stage = next((stage for stage in stages if stage.name == name), None) or stages.add()
    stage.CopyFrom(Stage(name=name, status=Stage.STATUS_PENDING, attempts=stage.attempts))


def schedule_background_stage(record: Case, name: str) -> None:
    reset_stage(record, name)
    record.background_runs[name] += 1


def active_background_stages(record: Case) -> list[str]:
    """The background stages that are pending or running. Only a deployed submission has any."""
    if record.submission.status != Submission.STATUS_DEPLOYED:
        return []
    return [stage.name for stage in record.submission.stages if stage.status in UNFINISHED]


def may_run(record: Case, name: str) -> bool:
    """Whether a stage has yet to end, and the submission's status lets it run."""
    return is_current_attempt(record, record, name)


def is_current_attempt(record: Case, at_start: Case, name: str) -> bool:
    """Whether the attempt at a stage that started from the record `at_start` may still write to `record`.

    It may not once the stage has ended or been restarted, or another gateway has taken it over.
    """
    if name in active_background_stages(record):
        return record.background_runs.get(name) == at_start.background_runs.get(name)
    stage = find_stage(record, name)
    is_same_attempt = (record.run, stage.attempts) == (at_start.run, find_stage(at_start, name).attempts)
    return is_pending(record) and stage.status in UNFINISHED and is_same_attempt
