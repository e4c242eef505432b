"""Records what a worker reports about a running job: progress, steps, checkpoints, and its result or failure."""

import functools
from collections.abc import Sequence

from greenroom.core.errors import Damaged, GreenroomError, Unavailable
from greenroom.core.formatting import byte_size
from greenroom.core.names import JobName
from greenroom.rpc.peers import Peers
from greenroom.trainer.jobs.artifacts import KEPT_CHECKPOINTS, UNTIL_DONE, UNTIL_TEARDOWN, JobArtifacts, checkpoint_slot
from greenroom.trainer.jobs.kinds.registry import kind_of
from greenroom.trainer.jobs.leases import Leases, require_lease
from greenroom.trainer.jobs.lifecycle import JobLifecycle
from greenroom.trainer.jobs.repository import JobRepository
from greenroom.trainer.jobs.worker_registry import WorkerRegistry
from greenroom.v1.resources_pb2 import Artifact, Draft
from greenroom.v1.submission_pb2 import Event, Failure, Step
from greenroom.v1.trainer_pb2 import News, Order, ReportJobRequest

STEP_FORMATS = {
    "step": "d",
    "epoch": ".2f",
    "loss": ".4f",
    "learning_rate": ".2e",
    "accuracy": ".3f",
    "gradient_norm": ".3g",
    "margin": "+.3f",
    "validation_loss": ".4f",
    "validation_accuracy": ".3f",
}


class JobUpdates:
    def __init__(
        self, peers: Peers, repository: JobRepository, lifecycle: JobLifecycle, leases: Leases, registry: WorkerRegistry
    ) -> None:
        self._peers, self._repository, self._lifecycle = peers, repository, lifecycle
        self._leases, self._registry = leases, registry

    async def record(self, request: ReportJobRequest) -> None:
        """Renews the lease, and records the updates that an earlier report has not. Raises Aborted if it is lost."""
        files = JobArtifacts(self._peers, request.job_id)
        async with self._lifecycle.locks[request.job_id]:
            order = await self._repository.get(JobName(request.job_id))
            unseen = request.news[max(0, order.recorded - request.sent_before) :]
            if request.news and not unseen and order.token == request.token:
                return
            for batch in _batches(unseen) or [[News()]]:
                require_lease(order, request.token)
                try:
                    artifacts = [await files.commit(*draft) for draft in _drafts(batch[-1], order.saves + 1)]
                except Unavailable:
                    raise
                except GreenroomError as error:
                    failure, artifacts = Failure(message=f"its files could not be stored: {error}"), []
                    batch[-1] = News(stopped=News.Stopped(failure=failure, is_passing=isinstance(error, Damaged)))
                has_stopped = any(update.HasField("stopped") for update in batch)
                live_devices = await self._registry.live_devices() if has_stopped else []
                change = functools.partial(self._apply_batch, request.token, batch, artifacts, live_devices)
                order = await self._lifecycle.update(request.job_id, change)
                if batch[-1].HasField("checkpoint"):
                    await files.release(checkpoint_slot(order.saves - KEPT_CHECKPOINTS))

    def _apply_batch(
        self, token: int, batch: list[News], artifacts: list[Artifact], live_devices: list[str], order: Order
    ) -> list[Event]:
        self._leases.renew(order, token)
        order.recorded += sum(update.HasField("kind") for update in batch)
        return [event for update in batch for event in self._apply(order, update, artifacts, live_devices)]

    def _apply(self, order: Order, update: News, artifacts: list[Artifact], live_devices: list[str]) -> list[Event]:
        job = order.job
        match update.WhichOneof("kind"):
            case "progress":
                job.progress.CopyFrom(update.progress)
            case "note":
                return [Event(message=update.note)]
            case "step":  # a resumed job repeats the steps since its checkpoint, which are logged already
                if not job.HasField("last_step") or update.step.step > job.last_step.step:
                    job.last_step.CopyFrom(update.step)
                    order.MergeFrom(Order(first_step=None if update.step.step else update.step))
                    return [_step_event(update.step)]
            case "reference":
                order.reference = artifacts[0].digest
            case "checkpoint":
                job.checkpoints.add(steps=(steps := update.checkpoint.steps), artifact=artifacts[0])
                del job.checkpoints[:-KEPT_CHECKPOINTS]
                order.saves, order.faults = order.saves + 1, 0
                return [Event(message=f"checkpoint after {steps} steps, {byte_size(artifacts[0].size_bytes)}")]
            case "result":
                return kind_of(order).on_result(order, artifacts)
            case "stopped":
                return self._leases.release(order, update.stopped, live_devices)
            case str():
                return kind_of(order).on_update(order, update, artifacts)
        return []


def _batches(updates: Sequence[News]) -> list[list[News]]:
    """Splits updates into transactions, in each of which only the last update can have files."""
    batches: list[list[News]] = [[]]
    for update in updates:
        batches[-1].append(update)
        if _drafts(update, 0) or update.HasField("result"):
            batches.append([])
    return [batch for batch in batches if batch]


def _drafts(update: News, checkpoint_number: int) -> list[tuple[Draft, str]]:
    """The files that come with an update, each set with its lifetime."""
    match update.WhichOneof("kind"):
        case "reference":
            return [(update.reference, UNTIL_DONE)]
        case "checkpoint":
            return [(update.checkpoint.draft, checkpoint_slot(checkpoint_number))]
        case "phase":
            return [(update.phase.draft, UNTIL_TEARDOWN)]
        case "result":
            return [(draft, UNTIL_TEARDOWN) for draft in (update.result.model, update.result.adapter) if draft.files]
    return []


def _step_event(step: Step) -> Event:
    fields = Step.DESCRIPTOR.fields_by_name
    known = [name for name in STEP_FORMATS if not fields[name].has_presence or step.HasField(name)]  # type: ignore[arg-type]
    text = "  ".join(f"{name.replace('_', ' ')} {getattr(step, name):{STEP_FORMATS[name]}}" for name in known)
    return Event(message=text, metrics=step)
