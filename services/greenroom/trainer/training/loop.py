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
from greenroom.trainer.training.logprobs import Reading
from greenroom.trainer.training.lr_schedule import learning_rate
from greenroom.trainer.training.packing import Pack
from greenroom.trainer.training.train_state import TrainState
from greenroom.v1.job_pb2 import TrainSpec
from greenroom.v1.submission_pb2 import Step
from greenroom.workers.device_sharing import AcquireDevice

# In nats, over the first step's. A pair's loss can fall while both replies turn to nonsense.
MOST_RISE, MOST_CHOSEN_RISE = 1.0, 3.0
# A wrecked model can relearn word counts, and end near its first loss. So it fails as soon as it is this far off.
WRECKED_RISE, WRECKED_STEPS = 5.0, 3


class TrainingLoop:
    def __init__(
        self,
        learner: TrainState,
        examples: Examples,
        spec: TrainSpec,
        ranks: ProcessGroup,
        turn: AcquireDevice = contextlib.nullcontext,
    ) -> None:
        self._learner, self._examples, self._spec, self._ranks, self._turn = learner, examples, spec, ranks, turn
        self._batches = Batches(examples, spec)
        self.reference = self.opponent = torch.zeros(len(examples.bounds), 2)  # in fp32: bf16 would lose the gaps
        self.targets = torch.zeros(len(examples.bounds))
        self._pair_loss = None if spec.method == SFT else losses.named(spec.method)
        self._wrecked_steps = 0

    def run(self, save: Callable[[dict[str, object]], None]) -> Iterator[Step]:
        """From where the learner stands. `save` takes the place in the schedule and the data."""
        spec, learner, first = self._spec, self._learner, self._learner.steps
        for number in range(first, spec.max_steps):
            start, rate = time.perf_counter(), learning_rate(number, spec)
            torch.manual_seed(seed := self._seed(number))
            loss, accuracy, margin, chosen_loss = self._accumulate(self._batches[number])
            if not math.isfinite(loss + (norm := learner.clip())):
                what = "gradient" if math.isfinite(loss) else "loss"
                raise WrongState(f"the {what} became NaN or infinite after {number} steps; lower the learning_rate")
            if number > first and number % spec.checkpoint_every == 0:  # only now are these weights known to be good
                epoch, batch = divmod(number, self._batches.per_epoch)
                save({"learning_rate": rate, "random_seed": seed, "epoch": epoch, "batch": batch})
            learner.update(rate)
            step = Step(step=number, loss=loss, learning_rate=rate, accuracy=accuracy, gradient_norm=norm)
            step.MergeFrom(Step(epoch=learner.steps / self._batches.per_epoch, seconds=time.perf_counter() - start))
            step.MergeFrom(Step(margin=None if spec.method == SFT else margin))
            step.MergeFrom(Step(chosen_loss=None if spec.method in (SFT, REWARD) else chosen_loss))
            yield self._validated(step)

    def check_step(self, step: Step, first: Step) -> None:
        """Raises once several steps in a row have predicted their replies far worse than the `first` did."""
        before, now = (own.loss if self._spec.method == SFT else own.chosen_loss for own in (first, step))
        self._wrecked_steps = self._wrecked_steps + 1 if now > before + WRECKED_RISE else 0
        if self._wrecked_steps == WRECKED_STEPS:
            rise = f"the loss of its replies' tokens went from {before:.2f} to {now:.2f} by step {step.step}"
            raise WrongState(f"it has diverged: {rise}; lower the learning_rate")

    def check_converged(self, first: Step) -> None:
        """Raises if the model now does far worse than at its `first` step, both on that batch and on its last."""
        if (rise := self._rise(first, self._batches[0])) and self._rise(first, self._batches[self._spec.max_steps - 1]):
            raise WrongState(f"it has diverged: on its first batch, {rise}; lower the learning_rate")

    def _rise(self, first: Step, batch: Sequence[int]) -> str:
        loss, _, _, chosen_loss = self._means(batch).tolist()
        most = MOST_RISE if self._spec.method == SFT else max(MOST_RISE, first.loss)
        if not loss <= first.loss + most:
            return f"the loss went from {first.loss:.2f} to {loss:.2f}"
        if first.HasField("chosen_loss") and not chosen_loss <= first.chosen_loss + MOST_CHOSEN_RISE:
            return f"the loss of the chosen replies' tokens went from {first.chosen_loss:.2f} to {chosen_loss:.2f}"
        return ""

    def pair_logprobs(self, report: Report) -> Tensor:
        """Their log-probabilities under the model as it stands. In the steps' own pieces, so that it rounds alike."""
        batches = [self._batches[step] for step in range(min(self._spec.max_steps, self._batches.per_epoch))]
        sums = torch.zeros_like(self.reference, device=self._ranks.device)
        for done, batch in enumerate([*batches, self._batches.validation]):
            report("reading the pairs with the reference", done, len(batches) + 1)
            for piece, pack, _ in self._pieces(batch):
                with self._turn():
                    sums[piece] = self._learner.read(pack).values.view(-1, 2)[: len(piece)]
        return self._ranks.sum(sums).cpu()

    def _accumulate(self, batch: Sequence[int]) -> list[float]:
        """Every token or pair weighs the same, however the batch is split."""
        count, sums = self._count(batch), torch.zeros(4, device=self._ranks.device)
        for piece, pack, is_last in self._pieces(batch):
            with self._turn(), self._learner.accumulating(is_last):
                own = self._sums(self._learner.forward(pack), pack, piece)
                (own[0] * self._ranks.count / count).backward()  # the ranks' gradients are averaged
            sums += own.detach()
        return (self._ranks.sum(sums) / count).tolist()

    def _validated(self, step: Step) -> Step:
        held_out, done = self._batches.validation, self._learner.steps
        is_due = held_out and (done % self._spec.validate_every == 0 or done == self._spec.max_steps)
        if is_due and (means := self._means(held_out)).isfinite().all():
            step.validation_loss, step.validation_accuracy, *_ = means.tolist()
        return step

    def _means(self, batch: Sequence[int]) -> Tensor:
        """Of `_sums`, under the model as it stands."""
        sums = torch.zeros(4, device=self._ranks.device)
        for piece, pack, _ in self._pieces(batch):
            with self._turn():
                sums += self._sums(self._learner.read(pack), pack, piece)
        return self._ranks.sum(sums) / self._count(batch)

    def _sums(self, reading: Reading, pack: Pack, piece: list[int]) -> Tensor:
        """Of the loss, the hits, the margins, and the chosen replies' loss per token."""
        if not self._pair_loss:
            sums = torch.stack([-reading.values.sum(), reading.hits, *reading.values.new_zeros(2)])
        else:
            policy = reading.values.view(-1, 2)
            known = (self.reference, self.opponent, self.targets)
            reference, opponent, targets = (own[piece or [0]].to(policy) for own in known)
            pairs = losses.Pairs(policy, reference, policy.new_tensor(pack.lengths).view(-1, 2), opponent, targets)
            chosen_loss = -policy[:, 0].detach() / policy.new_tensor(pack.lengths[::2]).clamp(1)
            values, margins = self._pair_loss(pairs, self._spec)
            sums = torch.stack([values.sum(), (margins > 0).sum(), margins.sum(), chosen_loss.sum()])
        return sums * bool(piece)

    def _pieces(self, batch: Sequence[int]) -> Iterator[tuple[list[int], Pack, bool]]:
        """This rank's, and whether each is its last. With nothing to do, it reads a stand-in to keep in step."""
        costs, ranks = self._examples.costs, self._ranks
        pieces = micro_batches(batch, costs, self._spec.micro_batch_tokens, ranks.count)[ranks.index]
        for number, piece in enumerate(pieces, 1):
            yield piece, Pack(self._examples, piece or [int(costs.argmin())], ranks.device), number == len(pieces)

    def _count(self, batch: Sequence[int]) -> int:
        return self._examples.targets(batch) if self._spec.method == SFT else len(batch)

    def _seed(self, step: int) -> int:
        """Each step's random state is its own, so a resumed job needs nothing of the steps before."""
        return int(np.random.SeedSequence([self._spec.seed, step, self._ranks.index]).generate_state(1)[0])
