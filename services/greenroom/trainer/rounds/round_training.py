"""Trains on one round's pairs, and writes a chain's final model."""

import statistics
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from greenroom.core.progress import ignore_progress
from greenroom.trainer.data.encoding import Tokens
from greenroom.trainer.data.examples import Examples
from greenroom.trainer.job_context import JobContext
from greenroom.trainer.specs import DPO, HTMNPO, SIMPO, total_steps
from greenroom.trainer.training.base_model import BaseModel
from greenroom.trainer.training.distributed import ProcessGroup
from greenroom.trainer.training.loop import TrainingLoop
from greenroom.trainer.training.run import upload_result
from greenroom.trainer.training.train_state import TrainState
from greenroom.v1.job_pb2 import TrainSpec
from greenroom.v1.trainer_pb2 import News


class TrainingPair(NamedTuple):
    """A preference pair, as the exact token ids that were sampled."""

    prompt: list[int]
    chosen: list[int]
    rejected: list[int]
    target: float


def train(
    context: JobContext, base: BaseModel, number: int, pairs: list[TrainingPair], start: Path | None, folder: Path
) -> float | None:
    """Continues from the weights in `start`, with a new optimizer. Returns the mean loss, or None without pairs."""
    spec, group, losses = TrainSpec(), ProcessGroup(0, 1, torch.device(context.process.device)), list[float]()
    spec.CopyFrom(context.order.job.spec)
    spec.max_steps = total_steps(spec, len(pairs))
    spec.checkpoint_every = spec.max_steps + 1
    spec.seed = int(np.random.SeedSequence([spec.seed, number]).generate_state(1)[0] >> 1)
    sequences = [[_sequence(pair.prompt, pair.chosen), _sequence(pair.prompt, pair.rejected)] for pair in pairs]
    examples = Examples.of(sequences) if pairs else None

    def logprobs(state: TrainState) -> Tensor:
        assert examples
        return TrainingLoop(state, examples, spec, group, context.lock_device).pair_logprobs(ignore_progress)

    # `simpo` has no reference model. That of `dpo` and `htmnpo` is the model that the round starts from.
    needs_base = examples and start and spec.method not in (SIMPO, DPO, HTMNPO)
    reference = logprobs(TrainState(base, spec, group)) if needs_base else None
    state = TrainState(base, spec, group, start)
    if examples:
        loop = TrainingLoop(state, examples, spec, group, context.lock_device)
        loop.opponent = loop.opponent if spec.method == SIMPO else logprobs(state)
        loop.reference = loop.opponent if reference is None else reference
        loop.targets = torch.tensor([pair.target for pair in pairs])
        for step in loop.run(lambda _: None):
            losses.append(step.loss)
            context.report(f"round {number}: train", len(losses), spec.max_steps)
    state.save_weights(folder, state.weights())
    return statistics.mean(losses) if losses else None


def write_result(context: JobContext, base: BaseModel, best: Path | None) -> News.Made:
    state = TrainState(base, context.order.job.spec, ProcessGroup(0, 1, torch.device(context.process.device)), best)
    weights, adapter = state.weights(), context.scratch / "adapter" if context.order.job.spec.lora_rank else None
    if adapter:
        state.save_weights(adapter, weights)
    del state
    return upload_result(context, base, weights, adapter)


def _sequence(prompt: list[int], reply: list[int]) -> Tokens:
    return Tokens(prompt + reply, [False] * len(prompt) + [True] * len(reply))
