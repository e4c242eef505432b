"""What a worker's news does to its job."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from greenroom.core.aio import retries
from greenroom.core.formatting import byte_size
from greenroom.core.names import location
from greenroom.core.settings import Settings
from greenroom.trainer.jobs.artifacts import KEPT_CHECKPOINTS, LASTING, WORKING, JobArtifacts
from greenroom.trainer.jobs.kinds import chain as chains
from greenroom.trainer.jobs.records import change_status, stage_of, step_line
from greenroom.v1.job_pb2 import Job
from greenroom.v1.resources_pb2 import Artifact
from greenroom.v1.submission_pb2 import Event, Failure
from greenroom.v1.trainer_pb2 import News, Order


class Recorder(NamedTuple):
    settings: Settings
    places: Collection[str]  # the devices of all workers that are alive
    now: float

    def apply(self, order: Order, news: News, made: list[Artifact]) -> list[Event]:
        job = order.job
        match news.WhichOneof("kind"):
            case "progress":
                job.progress.CopyFrom(news.progress)
            case "note":
                return [Event(message=news.note)]
            # A job that resumes takes the steps since its checkpoint again. They are logged already.
            case "step" if not job.HasField("last_step") or news.step.step > job.last_step.step:
                job.last_step.CopyFrom(news.step)
                order.MergeFrom(Order(first_step=None if news.step.step else news.step))
                return [step_line(news.step)]
            case "reference":
                order.reference = made[0].digest
            case "checkpoint":
                job.checkpoints.add(steps=(steps := news.checkpoint.steps), artifact=made[0])
                del job.checkpoints[:-KEPT_CHECKPOINTS]
                order.saves, order.faults = order.saves + 1, 0
                return [Event(message=f"checkpoint after {steps} steps, {byte_size(made[0].size_bytes)}")]
            case "phase":
                return chains.record_phase(order, news.phase.key, made[0].digest)
            case "round":
                return chains.record_round(order, news.round)
            case "result" if len(order.chain.rounds) < order.chain.num_rounds:
                return change_status(job, Job.STATUS_QUEUED, "more rounds were asked for meanwhile")
            case "result":
                return _finish(order, made)
            case "stopped":
                return self.stop(order, news.stopped)
        return []

    def stop(self, order: Order, stopped: News.Stopped, is_lost: bool = False) -> list[Event]:
        """`is_lost` if it is the worker that has gone, without a word."""
        job, cause = order.job, stopped.failure.message
        if not stopped.HasField("failure"):
            return change_status(job, Job.STATUS_QUEUED, f"{job.worker} has left")
        order.faults += 1
        pause = retries.pause(self.settings, order.faults)
        order.start_time.FromNanoseconds(int((self.now + pause) * 1e9))
        if order.HasField("chain"):
            return chains.release(order, stopped, self.places, is_lost)
        if stopped.is_passing and order.faults < self.settings.max_attempts:
            return change_status(job, Job.STATUS_QUEUED, cause, "warning")
        cause = f"{order.faults} tries made no progress; in the last, {cause}" if stopped.is_passing else cause
        cause += f". The checkpoint after {job.checkpoints[-1].steps} steps is kept" if job.checkpoints else ""
        job.error.CopyFrom(Failure(stage=stage_of(job), message=cause, faults=stopped.failure.faults))
        return change_status(job, Job.STATUS_FAILED, cause, "error")


def _finish(order: Order, made: list[Artifact]) -> list[Event]:
    job, order.releasing = order.job, True
    for field in ("checkpoints", "artifact", "adapter"):
        job.ClearField(field)
    if made:  # a panel's base makes no model
        job.MergeFrom(Job(output=location(made[0].uri), artifact=made[0], adapter=made[1] if made[1:] else None))
    size = f"{byte_size(made[0].size_bytes)} " if made else ""
    return change_status(job, Job.STATUS_DONE, f"{size}in {job.seconds:.1f} s")


def groups(items: Sequence[News]) -> list[list[News]]:
    """Each is recorded in one transaction, and only its last item can have files."""
    found: list[list[News]] = [[]]
    for news in items:
        found[-1].append(news)
        if news.WhichOneof("kind") in ("reference", "checkpoint", "phase", "result"):
            found.append([])
    return [group for group in found if group]


async def commit(news: News, files: JobArtifacts, order: Order) -> list[Artifact]:
    match news.WhichOneof("kind"):
        case "reference":
            return [await files.commit(news.reference, WORKING)]
        case "checkpoint":
            return [await files.commit_checkpoint(news.checkpoint.draft, order.saves + 1)]
        case "phase":
            return [await files.commit(news.phase.draft, LASTING)]
        case "result":
            return [await files.commit(d, LASTING) for d in (news.result.model, news.result.adapter) if d.files]
    return []
