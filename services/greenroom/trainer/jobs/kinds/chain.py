"""What a chain's claims mean to its panel. Each function edits the panel's state, in its chain's transaction."""

from collections.abc import Collection

from greenroom.trainer.jobs.kinds import chain_fault_policy as fault_policy
from greenroom.trainer.jobs.records import change_status
from greenroom.trainer.panels.report import round_line
from greenroom.v1.job_pb2 import Job, Worker
from greenroom.v1.panel_pb2 import Round
from greenroom.v1.submission_pb2 import Event, Failure
from greenroom.v1.trainer_pb2 import News, Order, PanelState

LEAST_MICRO_BATCH = 16


def place(worker: str, device: str) -> str:
    return f"{device} of {worker}"


def usable(worker: Worker, chain: Order, base: Order, places: Collection[str]) -> list[Worker.Device]:
    """No device at all while the panel is paused, or waits for its base."""
    if base.panel.paused or (chain.chain.num_rounds and base.job.status != Job.STATUS_DONE):
        return []
    shunned = fault_policy.shunned(base.panel, chain.chain.arm, places)
    return [device for device in worker.devices if place(worker.name, device.name) not in shunned]


def record_phase(order: Order, key: str, digest: str) -> list[Event]:
    order.chain.phases[key], order.faults = digest, 0
    fault_policy.note_progress(order.panel, order.chain.arm, place(order.job.worker, order.job.devices[0]))
    number, _, phase = key.partition("-")
    return [Event(message=f"round {number}: stored {phase}" if int(number) else f"stored {phase}")]


def record_round(order: Order, done: Round) -> list[Event]:
    rounds = order.chain.rounds
    if any(other.round == done.round for other in rounds):
        return []
    done.seconds = order.job.seconds - sum(other.seconds for other in rounds)
    rounds.append(done)
    return [Event(message=round_line(done))] if done.round else []


def release(order: Order, stopped: News.Stopped, places: Collection[str], is_lost: bool) -> list[Event]:
    """Queues a chain again after a fault, or parks it."""
    state = order.panel
    job, spec, cause, activity = order.job, order.job.spec, stopped.failure.message, order.job.progress.activity
    if stopped.is_out_of_memory and (spec.micro_batch_tokens > LEAST_MICRO_BATCH or not spec.gradient_checkpointing):
        # A smaller piece helps only while it holds more than one pair.
        spec.gradient_checkpointing |= spec.micro_batch_tokens <= spec.max_length
        spec.micro_batch_tokens = max(LEAST_MICRO_BATCH, spec.micro_batch_tokens // 2)
        change = f"micro-batches of {spec.micro_batch_tokens} tokens"
        if spec.gradient_checkpointing:
            change += ", checkpointed"
        return change_status(job, Job.STATUS_QUEUED, f"out of memory; the same batch goes on in {change}", "warning")
    fault = PanelState.Fault(chain=order.chain.arm, device=place(job.worker, job.devices[0]), cause=cause)
    fault.signature = cause if is_lost else fault_policy.signature(cause)  # the loss of another worker is another fault
    fault.activity = f"at {activity}" if activity not in ("", "starting") else ""
    lines = change_status(job, Job.STATUS_QUEUED, f"released {fault.activity or 'as it started'}: {cause}", "warning")
    if verdict := fault_policy.note_fault(state, fault, places):
        lines.append(Event(level="error", stage="panel", message=verdict))
    elif not state.paused and (problem := fault_policy.diagnosis(state, order.chain.arm)):
        job.status = Job.STATUS_FAILED
        job.error.CopyFrom(Failure(stage="train", message=problem))
        lines = [Event(level="error", message=f"parked: {problem}")]
    return lines
