"""Where a submission and each of its stages stand. Nothing here does input or output."""

from greenroom.core.errors import WrongState
from greenroom.core.io.proto_json import word
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.submission_pb2 import Event, Stage, Submission

STAGES = ("preflight", "quantize", "store", "template", "deploy", "stress_check")
UNFINISHED = (Stage.STATUS_PENDING, Stage.STATUS_RUNNING)


def stage(case: Case, name: str) -> Stage:
    return next(stage for stage in case.submission.stages if stage.name == name)


def change_status(case: Case, status: Submission.Status.ValueType, reason: str) -> list[Event]:
    before = word(case.submission, "status")
    case.submission.status = status
    level = "error" if status == Submission.STATUS_FAILED else "info"
    return [Event(level=level, message=f"{before} -> {word(case.submission, 'status')}: {reason}")]


def require(case: Case, verb: str, *allowed: Submission.Status.ValueType) -> None:
    record = case.submission
    if record.status not in allowed:
        command = {Submission.STATUS_INACTIVE: "redeploy", Submission.STATUS_FAILED: "retry"}.get(record.status)
        advice = (
            f" (`greenroom {command} {record.submission_id}`)"
            if command and Submission.STATUS_DEPLOYED in allowed
            else ""
        )
        choices = " or ".join(word(Submission(status=status), "status") for status in allowed)
        raise WrongState(
            f"{record.submission_id} is {word(record, 'status')}; to be {verb} it must be {choices}{advice}"
        )


def schedule(case: Case, name: str) -> None:
    """Asks for a new run of a background stage, which a record need not have had before."""
    rows = case.submission.stages
    row = next((row for row in rows if row.name == name), None) or rows.add()
    row.CopyFrom(Stage(name=name, status=Stage.STATUS_PENDING, attempts=row.attempts))
    case.background_runs[name] += 1


def due_in_background(case: Case) -> list[str]:
    """The background stages that are running, or should be."""
    if case.submission.status != Submission.STATUS_DEPLOYED:
        return []
    return [row.name for row in case.submission.stages if row.name not in STAGES and row.status in UNFINISHED]


def is_current(case: Case, began: Case, name: str) -> bool:
    """Whether the run of a stage that `began` with a case is still the one that counts."""
    if name not in STAGES:
        return name in due_in_background(case) and case.background_runs[name] == began.background_runs[name]
    row = stage(case, name)  # another gateway may have taken over, and begun its own attempt
    is_open = case.submission.status == Submission.STATUS_PENDING and row.status in UNFINISHED
    return is_open and (case.run, row.attempts) == (began.run, stage(began, name).attempts)
