"""The training loop."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from greenroom.core.errors import WrongState
from greenroom.core.progress import Report
from greenroom.trainer.data.examples import Batches, Examples, micro_batches
from greenroom.trainer.specs import REWARD, SFT
from greenroom.trainer.training import losses
from greenroom.trainer.training.distributed import ProcessGroup
from greenroom.trainer.training.logprobs import Scores
from greenroom.trainer.training.lr_schedule import learning_rate
from greenroom.trainer.training.packing import PackedBatch
from greenroom.trainer.training.train_state import TrainState
from greenroom.v1.job_pb2 import TrainSpec
from greenroom.v1.submission_pb2 import Step
from greenroom.workers.device_sharing import AcquireDevice

# How far a loss may end above the first step's, in nats. The chosen replies' loss has its own limit, because a
# pair's loss can fall while both replies become nonsense.
MAX_LOSS_RISE, MAX_CHOSEN_RISE = 1.0, 3.0
# A collapsed model can relearn token frequencies and end near its first loss, so a lasting spike fails at once.
SPIKE_RISE, MAX_SPIKE_STEPS = 5.0, 3


class TrainingLoop:
    def __init__(
        self,
        state: TrainState,
        examples: Examples,
        spec: TrainSpec,
        group: ProcessGroup,
        acquire_device: AcquireDevice = contextlib.nullcontext,
    ) -> None:
        self._state, self._examples, self._spec, self._group = state, examples, spec, group
        self._acquire_device, self._batches = acquire_device, Batches(examples, spec)
        self.reference = self.opponent = torch.zeros(len(examples.bounds), 2)  # bf16 would lose the differences
        self.targets = torch.zeros(len(examples.bounds))
        self._pair_loss = None if spec.method == SFT else losses.named(spec.method)
        self._spike_steps = 0

    def run(self, save: Callable[[dict[str, object]], None]) -> Iterator[Step]:
        """Trains from the state's step on. `save` is called at each checkpoint with the position in the data."""
        spec, state, first = self._spec, self._state, self._state.steps
        for number in range(first, spec.max_steps):
            start, rate = time.perf_counter(), learning_rate(number, spec)
            torch.manual_seed(seed := self._seed(number))
            loss, accuracy, margin, chosen_loss = self._accumulate(self._batches[number])
            if not math.isfinite(loss + (norm := state.clip_gradients())):
                what = "gradient" if math.isfinite(loss) else "loss"
                raise WrongState(f"the {what} became NaN or infinite after {number} steps; lower the learning_rate")
            if number > first and number % spec.checkpoint_every == 0:  # only weights with a finite loss are saved
                epoch, batch = divmod(number, self._batches.per_epoch)
                save({"learning_rate": rate, "random_seed": seed, "epoch": epoch, "batch": batch})
            state.update(rate)
            step = Step(step=number, loss=loss, learning_rate=rate, accuracy=accuracy, gradient_norm=norm)
            step.MergeFrom(Step(epoch=state.steps / self._batches.per_epoch, seconds=time.perf_counter() - start))
            step.MergeFrom(Step(margin=None if spec.method == SFT else margin))
            step.MergeFrom(Step(chosen_loss=None if spec.method in (SFT, REWARD) else chosen_loss))
            yield self._with_validation(step)

    def check_step(self, step: Step, first: Step) -> None:
        """Raises if the per-token loss has been far above that of the `first` step for several steps in a row."""
        before, now = (s.loss if self._spec.method == SFT else s.chosen_loss for s in (first, step))
        self._spike_steps = self._spike_steps + 1 if now > before + SPIKE_RISE else 0
        if self._spike_steps == MAX_SPIKE_STEPS:
            rise = f"the per-token loss of the replies went from {before:.2f} to {now:.2f} by step {step.step}"
            raise WrongState(f"training has diverged: {rise}; lower the learning_rate")

    def check_converged(self, first: Step) -> None:
        """Raises if the final model is far worse than at its `first` step, on both the first and the last batch."""
        rise = self._describe_rise(first, self._batches[0])
        if rise and self._describe_rise(first, self._batches[self._spec.max_steps - 1]):
            raise WrongState(f"training has diverged: on the first batch, {rise}; lower the learning_rate")

    def _describe_rise(self, first: Step, batch: Sequence[int]) -> str:
        loss, _, _, chosen_loss = self._evaluate(batch).tolist()
        limit = MAX_LOSS_RISE if self._spec.method == SFT else max(MAX_LOSS_RISE, first.loss)
        if not loss <= first.loss + limit:
            return f"the loss went from {first.loss:.2f} to {loss:.2f}"
        if first.HasField("chosen_loss") and not chosen_loss <= first.chosen_loss + MAX_CHOSEN_RISE:
            return f"the per-token loss of the chosen replies went from {first.chosen_loss:.2f} to {chosen_loss:.2f}"
        return ""

    def pair_logprobs(self, report: Report) -> Tensor:
        """Returns the current model's logprobs [pairs, 2]. It uses training's micro-batches, so rounding matches."""
        batches = [self._batches[step] for step in range(min(self._spec.max_steps, self._batches.per_epoch))]
        sums = torch.zeros_like(self.reference, device=self._group.device)
        for done, batch in enumerate([*batches, self._batches.validation]):
            report("computing reference log-probabilities", done, len(batches) + 1)
            for indices, pack, _ in self._micro_batches(batch):
                with self._acquire_device():
                    sums[indices] = self._state.evaluate(pack).values.view(-1, 2)[: len(indices)]
        return self._group.all_reduce(sums).cpu()

    def _accumulate(self, batch: Sequence[int]) -> list[float]:
        """Accumulates a batch's gradients. Every token or pair has the same weight, however the batch is split."""
        count, sums = self._count(batch), torch.zeros(4, device=self._group.device)
        for indices, pack, is_last in self._micro_batches(batch):
            with self._acquire_device(), self._state.accumulating(is_last):
                part = self._metric_sums(self._state.forward(pack), pack, indices)
                (part[0] * self._group.world_size / count).backward()  # gradients are averaged over ranks
            sums += part.detach()
        return (self._group.all_reduce(sums) / count).tolist()

    def _with_validation(self, step: Step) -> Step:
        held_out, done = self._batches.validation, self._state.steps
        is_due = held_out and (done % self._spec.validate_every == 0 or done == self._spec.max_steps)
        if is_due and (means := self._evaluate(held_out)).isfinite().all():
            step.validation_loss, step.validation_accuracy, *_ = means.tolist()
        return step

    def _evaluate(self, batch: Sequence[int]) -> Tensor:
        """Returns the means of `_metric_sums` over a batch, without gradients."""
        sums = torch.zeros(4, device=self._group.device)
        for indices, pack, _ in self._micro_batches(batch):
            with self._acquire_device():
                sums += self._metric_sums(self._state.evaluate(pack), pack, indices)
        return self._group.all_reduce(sums) / self._count(batch)

    def _metric_sums(self, scores: Scores, pack: PackedBatch, indices: list[int]) -> Tensor:
        """Returns [4]: the sums of the loss, the correct predictions, the margins and the chosen per-token loss."""
        if not self._pair_loss:
            sums = torch.stack([-scores.values.sum(), scores.correct, *scores.values.new_zeros(2)])
        else:
            policy = scores.values.view(-1, 2)
            cached = (self.reference, self.opponent, self.targets)
            reference, opponent, targets = (tensor[indices or [0]].to(policy) for tensor in cached)
            pairs = losses.Pairs(policy, reference, policy.new_tensor(pack.lengths).view(-1, 2), opponent, targets)
            chosen_loss = -policy[:, 0].detach() / policy.new_tensor(pack.lengths[::2]).clamp(1)
            values, margins = self._pair_loss(pairs, self._spec)
            sums = torch.stack([values.sum(), (margins > 0).sum(), margins.sum(), chosen_loss.sum()])
        return sums * bool(indices)

    def _micro_batches(self, batch: Sequence[int]) -> Iterator[tuple[list[int], PackedBatch, bool]]:
        """Yields this rank's (indices, batch, is_last). An idle rank gets a dummy, to take part in the collectives."""
        costs, group = self._examples.costs, self._group
        parts = micro_batches(batch, costs, self._spec.micro_batch_tokens, group.world_size)[group.rank]
        for number, indices in enumerate(parts, 1):
            pack = PackedBatch(self._examples, indices or [int(costs.argmin())], group.device)
            yield indices, pack, number == len(parts)

    def _count(self, batch: Sequence[int]) -> int:
        return self._examples.targets(batch) if self._spec.method == SFT else len(batch)

    def _seed(self, step: int) -> int:
        """Each step has its own seed, so a resumed job needs no saved random state."""
        return int(np.random.SeedSequence([self._spec.seed, step, self._group.rank]).generate_state(1)[0])
