"""A panel's jobs: a chain of training rounds for each arm, and the base job that they all wait for."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from greenroom.trainer.jobs.kinds import chain_fault_policy as fault_policy
from greenroom.trainer.jobs.kinds.base import FailedAttempt
from greenroom.trainer.jobs.kinds.train import TrainJob
from greenroom.trainer.jobs.placement import device_label
from greenroom.trainer.jobs.records import Change, change_status
from greenroom.v1.job_pb2 import Job, Worker
from greenroom.v1.panel_pb2 import Round
from greenroom.v1.resources_pb2 import Artifact
from greenroom.v1.submission_pb2 import Event, Failure
from greenroom.v1.trainer_pb2 import News, Order, PanelState

if TYPE_CHECKING:
    from greenroom.core.db.records import Transaction

MIN_MICRO_BATCH_TOKENS = 16


class PanelJob(TrainJob):
    """What chains and base jobs share. During a change, `order.panel` is the state of the whole panel."""

    def parent_id(self, order: Order) -> str:
        return order.chain.panel

    def usable_devices(
        self, order: Order, parent: Order | None, worker: Worker, live_devices: Collection[str]
    ) -> list[Worker.Device]:
        if not parent or parent.panel.paused:
            return []
        excluded = fault_policy.excluded_devices(parent.panel, order.chain.arm, live_devices)
        return [device for device in worker.devices if device_label(worker.name, device.name) not in excluded]

    def apply(self, change: Change, order: Order, transaction: "Transaction[Order]") -> list[Event]:
        events = change(order)
        for event in events:
            event.stage = event.stage or order.chain.arm
        return events

    def on_queued(self, order: Order) -> None:
        super().on_queued(order)
        fault_policy.record_progress(order.panel, order.chain.arm, device="")

    def on_update(self, order: Order, update: News, artifacts: list[Artifact]) -> list[Event]:
        if update.WhichOneof("kind") == "round":
            return _record_round(order, update.round)
        order.chain.phases[update.phase.key], order.faults = artifacts[0].digest, 0
        fault_policy.record_progress(order.panel, order.chain.arm, device_label(order.job.worker, order.job.devices[0]))
        number, _, phase = update.phase.key.partition("-")
        return [Event(message=f"round {number}: stored {phase}" if int(number) else f"stored {phase}")]

    def on_failure(self, order: Order, attempt: FailedAttempt) -> list[Event]:
        """Queues the job again after any error, unless the fault policy parks it."""
        job, arm, cause = order.job, order.chain.arm, attempt.stopped.failure.message
        if attempt.stopped.is_out_of_memory and (events := _use_less_memory(job)):
            return events
        fault = PanelState.Fault(chain=arm, device=device_label(job.worker, job.devices[0]), cause=cause)
        # Workers' names may differ only in numbers, and losing another worker is not the same fault.
        fault.signature = cause if attempt.worker_lost else fault_policy.signature(cause)
        fault.activity = f"at {job.progress.activity}" if job.progress.activity not in ("", "starting") else ""
        reason = f"released {fault.activity or 'while starting'}: {cause}"
        events = change_status(job, Job.STATUS_QUEUED, reason, "warning")
        if action := fault_policy.record_fault(order.panel, fault, attempt.live_devices):
            return [*events, Event(level="error", stage="panel", message=action)]
        if not order.panel.paused and (problem := fault_policy.reason_to_park(order.panel, arm)):
            job.status = Job.STATUS_FAILED
            job.error.CopyFrom(Failure(stage=self.stage, message=problem))
            return [Event(level="error", message=f"parked: {problem}")]
        return events


class PanelBaseJob(PanelJob):
    """Samples and scores the base model. It stores the panel's state, its prompts and its log."""

    name, entry_point, keeps_examples = "panel_base", "greenroom.trainer.rounds.run:measure_base", True


class ChainJob(PanelJob):
    name, entry_point = "chain", "greenroom.trainer.rounds.run:run_chain"

    def usable_devices(
        self, order: Order, parent: Order | None, worker: Worker, live_devices: Collection[str]
    ) -> list[Worker.Device]:
        base_is_done = parent and parent.job.status == Job.STATUS_DONE
        return super().usable_devices(order, parent, worker, live_devices) if base_is_done else []

    def apply(self, change: Change, order: Order, transaction: "Transaction[Order]") -> list[Event]:
        """Loads and saves the panel's state in the same transaction, and copies the events to the panel's log."""
        base = transaction.load(order.chain.panel)
        assert base, "a base job is created before its chains, and never deleted"
        order.panel.CopyFrom(base.panel)
        events = super().apply(change, order, transaction)
        if order.panel != base.panel:
            base.panel.CopyFrom(order.panel)
            transaction.update(base.job.job_id, base)
        order.ClearField("panel")
        transaction.append(base.job.job_id, events, order.job.trace_id)
        return events

    def on_result(self, order: Order, artifacts: list[Artifact]) -> list[Event]:
        if len(order.chain.rounds) < order.chain.num_rounds:
            return change_status(order.job, Job.STATUS_QUEUED, "more rounds were asked for meanwhile")
        return super().on_result(order, artifacts)


def _record_round(order: Order, done: Round) -> list[Event]:
    rounds = order.chain.rounds
    if any(other.round == done.round for other in rounds):
        return []
    done.seconds = order.job.seconds - sum(other.seconds for other in rounds)
    rounds.append(done)
    rates = ", ".join(f"{rate.objective} {rate.win_rate:.0%}" for rate in done.win_rates)
    message = f"round {done.round}: {rates}; {done.reply_tokens:.0f} tokens, KL {done.kl:.2f}, from {done.pairs} pairs"
    return [Event(message=message)] if done.round else []


def _use_less_memory(job: Job) -> list[Event]:
    """Queues the job with settings that need less memory. Returns no events if there are no such settings."""
    spec = job.spec
    if spec.micro_batch_tokens <= MIN_MICRO_BATCH_TOKENS and spec.gradient_checkpointing:
        return []
    # Halving a micro-batch saves memory only while it holds more than one pair.
    spec.gradient_checkpointing |= spec.micro_batch_tokens <= spec.max_length
    spec.micro_batch_tokens = max(MIN_MICRO_BATCH_TOKENS, spec.micro_batch_tokens // 2)
    reason = f"out of memory; the same batch goes on in micro-batches of {spec.micro_batch_tokens} tokens"
    return change_status(
        job, Job.STATUS_QUEUED, reason + ", with gradient checkpointing" * spec.gradient_checkpointing, "warning"
    )
