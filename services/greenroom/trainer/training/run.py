"""One claim of a training job, from its inputs to its result."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from greenroom.core.errors import Damaged, Exhausted, NotFound, Unavailable
from greenroom.stores.artifacts import local_copy
from greenroom.trainer.data.examples import Examples
from greenroom.trainer.inputs import read_model
from greenroom.trainer.job_context import JobContext
from greenroom.trainer.preflight.memory import OUT_OF_MEMORY
from greenroom.trainer.specs import NEED_REFERENCE, REWARD
from greenroom.trainer.training.base_model import BaseModel
from greenroom.trainer.training.distributed import ProcessGroup
from greenroom.trainer.training.loop import TrainingLoop
from greenroom.trainer.training.output import write_output
from greenroom.trainer.training.train_state import TrainState
from greenroom.v1.trainer_pb2 import News, Order

REFERENCE = "reference.safetensors"


def train(shift: JobContext) -> None:
    order, spec, process = shift.order, shift.order.job.spec, shift.process
    torch.set_num_threads(max(1, order.job.threads // process.ranks))
    with translate_torch_errors():
        ranks = ProcessGroup(process.rank, process.ranks, torch.device(process.device), process.rendezvous)
        with shift.span("load"):
            base, saved, examples = _fetch(shift, ranks)
            shift.report("loading the model", 0, 0)
            learner = TrainState(base, spec, ranks, saved)
        loop = TrainingLoop(learner, examples, spec, ranks, shift.lock_device)
        if spec.method in NEED_REFERENCE:
            _provide_reference(shift, loop, ranks)
        with shift.span("steps"):
            shift.report("training", learner.steps, spec.max_steps)
            for step in loop.run(functools.partial(_save, shift, learner, ranks)):
                order.MergeFrom(Order(first_step=None if step.step else step))
                shift.send(News(step=step))
                if order.HasField("first_step"):
                    loop.check_step(step, order.first_step)
                shift.report("training", learner.steps, spec.max_steps)
            if order.HasField("first_step"):
                loop.check_converged(order.first_step)
        weights, adapter = learner.weights(), shift.scratch / "adapter" if spec.lora_rank else None
        if ranks.is_first:
            with shift.span("output"):
                shift.report("writing the result", 0, 0)
                if adapter:
                    learner.save_weights(adapter, weights)
                del learner, loop
                result = upload_result(shift, base, weights, adapter)
            shift.send(News(result=result))
        ranks.from_first(None)


def open_base(shift: JobContext) -> BaseModel:
    model = shift.order.inputs[0]
    checkpoint = read_model(shift.open(model), shift.order.job.spec.method == REWARD)
    return BaseModel(model.name, checkpoint, shift.scratch / "base", shift.process.settings.shard_bytes)


def upload_result(
    shift: JobContext, base: BaseModel, weights: dict[str, torch.Tensor], adapter: Path | None
) -> News.Made:
    base.materialize(shift.report)  # again, since a download may have been collected meanwhile
    if note := write_output(shift.scratch / "model", base, shift.order.job.spec, weights, adapter):
        shift.send(News(note=note))
    return News.Made(model=shift.draft(shift.scratch / "model"), adapter=shift.draft(adapter) if adapter else None)


def _fetch(shift: JobContext, ranks: ProcessGroup) -> tuple[BaseModel, Path | None, Examples]:
    base, folders = open_base(shift), None
    if ranks.is_first:
        base.materialize(shift.report)
        folders = _last_checkpoint(shift), shift.fetch(shift.order.examples)
    saved, examples = ranks.from_first(folders) or (None, Path())
    return base, saved, Examples.load(examples)


def _last_checkpoint(shift: JobContext) -> Path | None:
    for checkpoint in reversed(shift.order.job.checkpoints):
        try:
            folder = local_copy(checkpoint.artifact.digest, shift.process.settings)
        except (Damaged, NotFound):
            shift.send(News(note=f"the checkpoint after {checkpoint.steps} steps is damaged, and is not used"))
        else:
            shift.send(News(note=f"resuming after {checkpoint.steps} steps"))
            return folder
    return None


def _provide_reference(shift: JobContext, loop: TrainingLoop, ranks: ProcessGroup) -> None:
    if digest := shift.order.reference:
        loop.reference = load_file(local_copy(digest, shift.process.settings) / REFERENCE)["sums"]
        return
    with shift.span("reference"):
        loop.reference = loop.pair_logprobs(shift.report)
    if ranks.is_first:
        (folder := shift.scratch / "reference").mkdir()
        save_file({"sums": loop.reference}, folder / REFERENCE)
        shift.send(News(reference=shift.draft(folder)))


def _save(shift: JobContext, learner: TrainState, ranks: ProcessGroup, place: dict[str, object]) -> None:
    with shift.span("checkpoint"):
        learner.save(folder := shift.scratch / "checkpoint", place)
        if ranks.is_first:
            shift.send(News(checkpoint=News.Saved(steps=learner.steps, draft=shift.draft(folder))))


@contextlib.contextmanager
def translate_torch_errors() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error):
            raise Exhausted(OUT_OF_MEMORY) from None
        if isinstance(error, torch.distributed.DistError) or "gloo" in str(error):
            raise Unavailable(f"one of the job's processes was lost ({error})") from None
        raise
