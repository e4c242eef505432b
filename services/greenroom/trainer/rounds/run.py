"""Runs a chain's rounds, phase by phase. After a restart, stored phases are read instead of being run again."""

import functools
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from greenroom.core.io.proto_json import field_or_none
from greenroom.formats import footprint
from greenroom.prompts.prompter import Prompter
from greenroom.trainer.job_context import JobContext
from greenroom.trainer.panels import scores
from greenroom.trainer.panels.arms import Array, call_arm
from greenroom.trainer.panels.report import rank_key
from greenroom.trainer.preflight.panel import PROMPTS_FILE
from greenroom.trainer.rounds import round_training
from greenroom.trainer.rounds.judging import judge
from greenroom.trainer.rounds.phases import Phases
from greenroom.trainer.rounds.round_training import TrainingPair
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
    context.send(News(result=round_training.write_result(context, chain.base, best)))


class Chain:
    def __init__(self, context: JobContext) -> None:
        torch.set_num_threads(context.order.job.threads)
        self._context, self.base, self._panel = context, open_base(context), context.panel.panel
        self.base.materialize(context.report)
        self._phases, self._base_phases = Phases(context, context.order), Phases(context, context.panel)
        texts = PanelSpec.FromString((context.fetch(context.panel.examples) / PROMPTS_FILE).read_bytes())
        self._prompts, self._names = [*texts.prompts, *texts.held_out], [judge.name for judge in self._panel.judges]
        self._training, self._held_out = range(len(texts.prompts)), range(len(texts.prompts), len(self._prompts))
        self._prompter = Prompter(self.base.checkpoint.source)
        self._formatter = field_or_none(self._panel, "formatter")
        self._variables = field_or_none(self._panel, "chat_template_kwargs")

    def measure_base(self) -> None:
        """Samples and scores the base model, which every chain is compared with and trains its first round on."""
        self._judge(0, "judge", self._training, self._sample(0, "sample", self._training, 0))
        replies = self._sample(0, "evaluate", self._held_out, 0)
        self._judge(0, "score", self._held_out, replies)
        self._context.send(News(round=Round(reply_tokens=_mean_tokens(replies))))

    def run_round(self, number: int) -> Round:
        size = self._panel.prompts_per_round
        prompts = [((number - 1) * size + i) % len(self._training) for i in range(size)]
        base_scores = np.array(self._base_phases.read(0, "judge"))
        if number == 1:
            first = _replies(self._base_phases.read(0, "sample"))
            replies, judged = [first[i] for i in prompts], base_scores[prompts]
        else:
            replies = self._sample(number, "sample", prompts, number - 1)
            judged = self._judge(number, "judge", prompts, replies)

        aim = call_arm(self._context.order.chain.arm, scores.standing(self._names, judged, base_scores[prompts]))
        pairs = [
            TrainingPair(self._tokens(prompts[i]), replies[i][won].token_ids, replies[i][lost].token_ids, target)
            for i, won, lost, target in scores.pairs(judged / scores.score_scale(base_scores), aim)
        ]
        start = self.model_after(number - 1)
        train = functools.partial(round_training.train, self._context, self.base, number, pairs, start)
        loss = self._phases.run_once(number, "train", train)

        held_out = self._sample(number, "evaluate", self._held_out, number)
        baseline = np.array(self._base_phases.read(0, "score"))
        done = scores.evaluation(self._names, self._judge(number, "score", self._held_out, held_out), baseline)
        done.MergeFrom(Round(round=number, weights=aim.weights, pairs=len(pairs), loss=loss))
        done.kl, done.reply_tokens = self._kl(number, held_out), _mean_tokens(held_out)
        texts = [reply.text for group in held_out for reply in group]
        done.commonest_reply, done.commonest_share = scores.most_common_reply(texts)
        self._context.send(News(round=done))
        return done

    def model_after(self, number: int) -> Path | None:
        return self._phases.folder(number, "train") if number else None

    def _sample(self, number: int, phase: str, prompts: Sequence[int], model: int) -> Replies:
        def sample(_: Path) -> Replies:
            params, process = GenerationParams(), self._context.process
            params.CopyFrom(self._panel.generation_params)
            params.stopping_words.extend(filter(None, [self._prompter.turn_end(self._formatter, self._variables)]))
            params.best_of = self._panel.held_out_samples if prompts is self._held_out else params.best_of
            seeds = [int(np.random.SeedSequence([self._panel.seed, number, i]).generate_state(1)[0]) for i in prompts]
            config, on_cpu = self.base.checkpoint.config, process.device == "cpu"
            cache = footprint.sampling_cache_bytes(config, on_cpu)
            replies = self._sampler(model).sample([*map(self._tokens, prompts)], params, seeds, cache)
            return self._collect(replies, number, phase, len(prompts))

        return _replies(self._phases.run_once(number, phase, sample))

    def _judge(self, number: int, phase: str, prompts: Sequence[int], replies: Replies) -> Array:
        def score(_: Path) -> list[list[list[float]]]:
            texts = [(self._prompts[i], [r.text for r in group]) for i, group in zip(prompts, replies, strict=True)]
            return self._collect(judge(self._context.process.settings, self._panel, texts), number, phase, len(prompts))

        return np.array(self._phases.run_once(number, phase, score))

    def _kl(self, number: int, replies: Replies) -> float:
        policy = [reply.logprob for group in replies for reply in group]
        base = self._sampler(0).token_logprobs([*map(self._tokens, self._held_out)], replies)
        return statistics.mean(policy) - statistics.mean(self._collect(base, number, "compare", len(policy)))

    def _sampler(self, number: int) -> Sampler:
        return Sampler(self.base, self.model_after(number), self._context.process.device, self._context.lock_device)

    def _tokens(self, prompt: int) -> list[int]:
        limit = self._panel.generation_params.max_input_tokens
        return self._prompter.prompt(self._prompts[prompt], self._formatter, limit, self._variables).token_ids

    def _collect(self, items: Iterable[T], number: int, phase: str, total: int) -> list[T]:
        found: list[T] = []
        self._phases.report(number, phase, 0, total)
        for item in items:
            found.append(item)
            self._phases.report(number, phase, len(found), total)
        return found


def _replies(stored: Any) -> Replies:
    return [[Reply(*reply) for reply in group] for group in stored]


def _mean_tokens(replies: Replies) -> float:
    return statistics.mean(len(reply.token_ids) for group in replies for reply in group)
