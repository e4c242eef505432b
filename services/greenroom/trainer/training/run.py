"""Runs a claimed training job: loads its inputs, trains, and uploads the result."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from greenroom.core.errors import Damaged, NotFound, OutOfMemory, Unavailable
from greenroom.stores.artifacts import local_copy
from greenroom.trainer.data.examples import Examples
from greenroom.trainer.inputs import read_model
from greenroom.trainer.job_context import JobContext
from greenroom.trainer.specs import NEED_REFERENCE, REWARD
from greenroom.trainer.training.base_model import BaseModel
from greenroom.trainer.training.distributed import ProcessGroup
from greenroom.trainer.training.loop import TrainingLoop
from greenroom.trainer.training.output import write_output
from greenroom.trainer.training.train_state import TrainState
from greenroom.v1.trainer_pb2 import News, Order

REFERENCE = "reference.safetensors"
OUT_OF_MEMORY = (
    "the device ran out of memory; ask for the same job with a smaller micro_batch_tokens or with "
    "gradient_checkpointing=true"
)


def train(context: JobContext) -> None:
    order, spec, process = context.order, context.order.job.spec, context.process
    torch.set_num_threads(max(1, order.job.threads // process.ranks))
    with translate_torch_errors():
        group = ProcessGroup(process.rank, process.ranks, torch.device(process.device), process.rendezvous)
        with context.span("load"):
            base, saved, examples = _fetch(context, group)
            context.report("loading the model", 0, 0)
            state = TrainState(base, spec, group, saved)
        loop = TrainingLoop(state, examples, spec, group, context.lock_device)
        if spec.method in NEED_REFERENCE:
            _provide_reference(context, loop, group)
        with context.span("steps"):
            context.report("training", state.steps, spec.max_steps)
            for step in loop.run(functools.partial(_save, context, state, group)):
                order.MergeFrom(Order(first_step=None if step.step else step))
                context.send(News(step=step))
                if order.HasField("first_step"):
                    loop.check_step(step, order.first_step)
                context.report("training", state.steps, spec.max_steps)
            if order.HasField("first_step"):
                loop.check_converged(order.first_step)
        weights, adapter = state.weights(), context.scratch / "adapter" if spec.lora_rank else None
        if group.is_rank_zero:
            with context.span("output"):
                context.report("writing the result", 0, 0)
                if adapter:
                    state.save_weights(adapter, weights)
                del state, loop
                result = upload_result(context, base, weights, adapter)
            context.send(News(result=result))
        group.broadcast(None)


def open_base(context: JobContext) -> BaseModel:
    model = context.order.inputs[0]
    checkpoint = read_model(context.open(model), context.order.job.spec.method == REWARD)
    return BaseModel(model.name, checkpoint, context.scratch / "base", context.process.settings.shard_bytes)


def upload_result(
    context: JobContext, base: BaseModel, weights: dict[str, torch.Tensor], adapter: Path | None
) -> News.Made:
    base.materialize(context.report)  # again, since a download may have been evicted from the cache meanwhile
    if note := write_output(folder := context.scratch / "model", base, context.order.job.spec, weights, adapter):
        context.send(News(note=note))
    return News.Made(model=context.draft(folder), adapter=context.draft(adapter) if adapter else None)


def _fetch(context: JobContext, group: ProcessGroup) -> tuple[BaseModel, Path | None, Examples]:
    base, folders = open_base(context), None
    if group.is_rank_zero:
        base.materialize(context.report)
        folders = _last_checkpoint(context), context.fetch(context.order.examples)
    saved, examples = group.broadcast(folders) or (None, Path())
    return base, saved, Examples.load(examples)


def _last_checkpoint(context: JobContext) -> Path | None:
    for checkpoint in reversed(context.order.job.checkpoints):
        try:
            folder = local_copy(checkpoint.artifact.digest, context.process.settings)
        except (Damaged, NotFound):
            context.send(News(note=f"the checkpoint after {checkpoint.steps} steps is damaged, so it is skipped"))
        else:
            context.send(News(note=f"resuming after {checkpoint.steps} steps"))
            return folder
    return None


def _provide_reference(context: JobContext, loop: TrainingLoop, group: ProcessGroup) -> None:
    if digest := context.order.reference:
        loop.reference = load_file(local_copy(digest, context.process.settings) / REFERENCE)["sums"]
        return
    with context.span("reference"):
        loop.reference = loop.pair_logprobs(context.report)
    if group.is_rank_zero:
        (folder := context.scratch / "reference").mkdir()
        save_file({"sums": loop.reference}, folder / REFERENCE)
        context.send(News(reference=context.draft(folder)))


def _save(context: JobContext, state: TrainState, group: ProcessGroup, position: dict[str, object]) -> None:
    with context.span("checkpoint"):
        state.save(folder := context.scratch / "checkpoint", position)
        if group.is_rank_zero:
            context.send(News(checkpoint=News.Saved(steps=state.steps, draft=context.draft(folder))))


@contextlib.contextmanager
def translate_torch_errors() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error):
            raise OutOfMemory(OUT_OF_MEMORY) from None
        if isinstance(error, torch.distributed.DistError) or "gloo" in str(error):
            raise Unavailable(f"one of the job's processes was lost ({error})") from None
        raise
