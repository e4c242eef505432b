"""One claim of a chain: its rounds, phase by phase. A phase that is stored is read, and never done again."""

import functools
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from greenroom.core.io.proto_json import given
from greenroom.formats import footprint
from greenroom.prompts.prompter import Prompter
from greenroom.trainer.job_context import JobContext
from greenroom.trainer.panels import scores
from greenroom.trainer.panels.arms import Array, aim_of
from greenroom.trainer.panels.report import rank_key
from greenroom.trainer.preflight.panel import PROMPTS_FILE
from greenroom.trainer.rounds import round_training
from greenroom.trainer.rounds.judging import judge
from greenroom.trainer.rounds.phases import Phases
from greenroom.trainer.rounds.sampler import Reply, Sampler
from greenroom.trainer.training.run import open_base, translate_torch_errors
from greenroom.v1.generation_pb2 import GenerationParams
from greenroom.v1.panel_pb2 import PanelSpec, Round
from greenroom.v1.trainer_pb2 import News

T = TypeVar("T")
Replies = list[list[Reply]]


@translate_torch_errors()
def measure_base(context: JobContext) -> None:
    Chain(context).measure_base()
    context.send(News(result=News.Made()))


@translate_torch_errors()
def run_chain(context: JobContext) -> None:
    chain, rounds = Chain(context), [*context.order.chain.rounds]
    rounds += map(chain.run_round, range(len(rounds) + 1, context.order.chain.num_rounds + 1))
    best = chain.model_after(max(rounds, key=rank_key).round)
    chain.base.materialize(context.report)  # again, in case the cache has evicted the download
    context.send(News(result=round_training.result(context, chain.base, best)))


class Chain:
    def __init__(self, context: JobContext) -> None:
        torch.set_num_threads(context.order.job.threads)
        self._context, self.base, self._panel = context, open_base(context), context.panel.panel
        self.base.materialize(context.report)
        self._phases, self._base_phases = Phases(context, context.order), Phases(context, context.panel)
        texts = PanelSpec.FromString((context.fetch(context.panel.examples) / PROMPTS_FILE).read_bytes())
        self._prompts, self._names = [*texts.prompts, *texts.held_out], [own.name for own in self._panel.judges]
        self._training, self._held_out = range(len(texts.prompts)), range(len(texts.prompts), len(self._prompts))
        self._prompter = Prompter(self.base.checkpoint.source)
        self._formatter, self._variables = given(self._panel, "formatter"), given(self._panel, "chat_template_kwargs")

    def measure_base(self) -> None:
        """What every chain is compared with. A first round trains on these replies too."""
        self._judged(0, "judge", self._training, self._sampled(0, "sample", self._training, 0))
        replies = self._sampled(0, "evaluate", self._held_out, 0)
        self._judged(0, "score", self._held_out, replies)
        self._context.send(News(round=Round(reply_tokens=_mean_tokens(replies))))

    def run_round(self, number: int) -> Round:
        size = self._panel.prompts_per_round
        prompts = [((number - 1) * size + at) % len(self._training) for at in range(size)]
        base_scores = np.array(self._base_phases.read(0, "judge"))
        if number == 1:
            first = _replies(self._base_phases.read(0, "sample"))
            replies, own = [first[at] for at in prompts], base_scores[prompts]
        else:
            replies = self._sampled(number, "sample", prompts, number - 1)
            own = self._judged(number, "judge", prompts, replies)

        aim = aim_of(self._context.order.chain.arm, scores.standing(self._names, own, base_scores[prompts]))
        pairs = scores.pairs(own / scores.spread(base_scores), aim)
        pairs_to_train = [
            round_training.TrainingPair(
                self._tokens(prompts[at]), replies[at][won].token_ids, replies[at][lost].token_ids, target
            )
            for at, won, lost, target in pairs
        ]
        train = functools.partial(
            round_training.train, self._context, self.base, number, pairs_to_train, self.model_after(number - 1)
        )
        loss = self._phases.once(number, "train", train)

        held_out = self._sampled(number, "evaluate", self._held_out, number)
        theirs = np.array(self._base_phases.read(0, "score"))
        done = scores.evaluation(self._names, self._judged(number, "score", self._held_out, held_out), theirs)
        done.MergeFrom(Round(round=number, weights=aim.weights, pairs=len(pairs), loss=loss))
        done.kl, done.reply_tokens = self._kl(number, held_out), _mean_tokens(held_out)
        done.commonest_reply, done.commonest_share = scores.commonest([r.text for own in held_out for r in own])
        self._context.send(News(round=done))
        return done

    def model_after(self, number: int) -> Path | None:
        return self._phases.folder(number, "train") if number else None

    def _sampled(self, number: int, phase: str, prompts: Sequence[int], model: int) -> Replies:
        def sample(_: Path) -> Replies:
            params, process = GenerationParams(), self._context.process
            params.CopyFrom(self._panel.generation_params)
            params.stopping_words.extend(filter(None, [self._prompter.turn_end(self._formatter, self._variables)]))
            params.best_of = self._panel.held_out_samples if prompts is self._held_out else params.best_of
            seeds = [int(np.random.SeedSequence([self._panel.seed, number, at]).generate_state(1)[0]) for at in prompts]
            config, on_cpu = self.base.checkpoint.config, process.device == "cpu"
            cache = footprint.sampling_cache_bytes(config, on_cpu)
            replies = self._sampler(model).sample([*map(self._tokens, prompts)], params, seeds, cache)
            return self._counted(replies, number, phase, len(prompts))

        return _replies(self._phases.once(number, phase, sample))

    def _judged(self, number: int, phase: str, prompts: Sequence[int], replies: Replies) -> Array:
        def score(_: Path) -> list[list[list[float]]]:
            texts = [
                (self._prompts[at], [reply.text for reply in own]) for at, own in zip(prompts, replies, strict=True)
            ]
            return self._counted(judge(self._context.process.settings, self._panel, texts), number, phase, len(prompts))

        return np.array(self._phases.once(number, phase, score))

    def _kl(self, number: int, replies: Replies) -> float:
        own = [reply.log_probability for each in replies for reply in each]
        base = self._sampler(0).token_logprobs([*map(self._tokens, self._held_out)], replies)
        return statistics.mean(own) - statistics.mean(self._counted(base, number, "compare", len(own)))

    def _sampler(self, number: int) -> Sampler:
        return Sampler(self.base, self.model_after(number), self._context.process.device, self._context.lock_device)

    def _tokens(self, prompt: int) -> list[int]:
        limit = self._panel.generation_params.max_input_tokens
        return self._prompter.prompt(self._prompts[prompt], self._formatter, limit, self._variables).token_ids

    def _counted(self, items: Iterable[T], number: int, phase: str, total: int) -> list[T]:
        found: list[T] = []
        self._phases.report(number, phase, 0, total)
        for item in items:
            found.append(item)
            self._phases.report(number, phase, len(found), total)
        return found


def _replies(stored: Any) -> Replies:
    return [[Reply(*reply) for reply in own] for own in stored]


def _mean_tokens(replies: Replies) -> float:
    return statistics.mean(len(reply.token_ids) for own in replies for reply in own)
