"""The work of an evaluation, in four phases: prepare the models, play the scenes, judge the replies, and compare."""

import asyncio
import contextlib
import dataclasses
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence

from opentelemetry.context import Context

from greenroom.core.aio.retries import RetryPolicy
from greenroom.core.aio.tasks import gather_or_cancel
from greenroom.core.errors import GreenroomError, NotFound, WrongState
from greenroom.core.io.proto_json import enum_label
from greenroom.core.names import PEOPLE
from greenroom.evals import results
from greenroom.evals.check import SAFETY_JUDGE, Check
from greenroom.evals.checks.registry import all_checks
from greenroom.evals.results import results_of
from greenroom.evals.scenes import Playthrough
from greenroom.evals.statistics import RISK
from greenroom.evals.summaries import regressions_of
from greenroom.gateway.arena.ratings import Ratings
from greenroom.gateway.chat_router import ChatRouter
from greenroom.gateway.evaluations.judging import CachedJudge
from greenroom.gateway.evaluations.player import Player, load_playthroughs
from greenroom.gateway.evaluations.progress import ProgressMeter
from greenroom.gateway.evaluations.reply_cache import ReplyCache
from greenroom.gateway.evaluations.repository import EvaluationRepository, Pairing
from greenroom.gateway.submissions.kinds.registry import kind_of
from greenroom.gateway.submissions.repository import SubmissionRepository
from greenroom.gateway.submissions.states import is_pending, waived_kl_limit
from greenroom.rpc.server import Host
from greenroom.rpc.status import translating_rpc_errors
from greenroom.v1.arena_pb2 import CompareRequest, Comparison
from greenroom.v1.evaluation_pb2 import Evaluation
from greenroom.v1.generation_pb2 import Reply
from greenroom.v1.pipeline_pb2 import Case
from greenroom.v1.submission_pb2 import Event, Failure, Submission


@dataclasses.dataclass
class Dependencies:
    host: Host
    evaluations: EvaluationRepository
    cache: ReplyCache
    submissions: SubmissionRepository
    chats: ChatRouter
    ratings: Ratings


@dataclasses.dataclass
class Model:
    """A candidate or the baseline, with what the phases have found out about it."""

    result: Evaluation.Result
    index: int  # in the evaluation's results; -1 for the baseline
    record: Case
    playthroughs: list[Playthrough] = dataclasses.field(default_factory=list)
    scores: dict[str, list[float]] = dataclasses.field(default_factory=dict)  # of each reply, by the checks' judges
    preference_scores: list[float] = dataclasses.field(default_factory=list)

    @property
    def turns_left(self) -> int:
        return sum(playthrough.turns_left for playthrough in self.playthroughs)


class Phases:
    """Fills in one evaluation's results. A candidate that cannot be played gets an error, and the others go on."""

    def __init__(self, dependencies: Dependencies, evaluation: Evaluation, root_span: Context) -> None:
        self._with, self._evaluation, self._root_span = dependencies, evaluation, root_span
        self._player = Player(evaluation.eval_id, dependencies.host, dependencies.chats, dependencies.cache)
        self._retries = RetryPolicy.for_restarts(dependencies.host.settings)
        self._models: list[Model] = []  # the baseline first
        self._checks: list[Check] = []
        self._preference_judge, self._judge_errors = "", list[str]()
        self.name, self.progress = "prepare", ProgressMeter()

    async def run(self) -> None:
        results.clear(self._evaluation)
        phases = {"prepare": self._prepare, "play": self._play, "judge": self._judge, "compare": self._compare}
        for name, phase in phases.items():
            self.name = name
            with (
                self._with.host.telemetry.tracer.start_as_current_span(self.name, self._root_span),
                translating_rpc_errors(),
            ):
                await phase()
        unplayed = [f"{result.label}: {result.error}" for result in self._evaluation.results if result.error]
        if problems := unplayed + self._judge_errors:
            self._evaluation.error.CopyFrom(Failure(stage="play" if unplayed else "judge", message="; ".join(problems)))

    async def unload_all(self) -> None:
        for result in results_of(self._evaluation):
            await self._player.release(await self._with.submissions.get(result.submission_id))

    @property
    def _playable(self) -> list[Model]:
        return [model for model in self._models if not model.result.error]

    async def _prepare(self) -> None:
        """Waits for the models' pipelines, and loads their stored replies."""
        evaluation, scenes = self._evaluation, await self._with.evaluations.scenes(self._evaluation.eval_id)
        self.progress.begin("preparing the models", len(entered := results_of(evaluation)))
        for index, result in enumerate(entered, -evaluation.HasField("baseline")):
            record = await self._with.submissions.wait_until(
                result.submission_id, lambda record: not is_pending(record)
            )
            self._models.append(model := Model(result, index, record))
            with self._isolating(model):
                _require_stored(record.submission)
                if problem := waived_kl_limit(record):
                    evaluation.warnings.append(f"quantizing may be to blame for faults of {result.label}: {problem}")
                model.playthroughs = await load_playthroughs(
                    self._with.cache, record, scenes, evaluation.samples, result.seed
                )
            self.progress.advance()

    async def _play(self) -> None:
        """Models that share weights play one after another, so that those are loaded once."""
        waiting = sorted((model for model in self._playable if model.turns_left), key=self._loading_order)
        for model in self._playable:
            if not model.turns_left:
                await self._log(f"{model.result.label}: all of its replies are stored")
        self.progress.begin("playing", sum(model.turns_left for model in waiting))
        for model, following in zip(waiting, [*waiting[1:], None], strict=False):
            self.progress.activity = f"playing {model.result.label}"
            with self._isolating(model), self._with.host.telemetry.tracer.start_as_current_span(model.result.label):
                await self._play_model(model)
            await self._player.release(model.record, keep=following.record if following else None)

    def _loading_order(self, model: Model) -> int:
        weights = [each.record.template.artifact_digest for each in self._models]
        return weights.index(model.record.template.artifact_digest)

    async def _play_model(self, model: Model) -> None:
        prompt_tokens, cached_tokens, start = 0, 0, time.perf_counter()

        def on_reply(reply: Reply) -> None:
            nonlocal prompt_tokens, cached_tokens
            prompt_tokens, cached_tokens = prompt_tokens + reply.input_tokens, cached_tokens + reply.cached_tokens
            model.result.num_generated += 1
            self.progress.advance()

        await self._retries.call_async(lambda: self._player.play(model.record, model.playthroughs, on_reply))
        reused = (
            f", {cached_tokens / prompt_tokens:.0%} of prompt tokens from the prefix cache" if cached_tokens else ""
        )
        seconds = time.perf_counter() - start
        await self._log(f"{model.result.label}: {model.result.num_generated} replies in {seconds:.0f} s{reused}")

    async def _judge(self) -> None:
        """A judge that fails leaves the evaluation `failed`, to be retried, but the rest is still compared."""

        async def run(name: str, work: Callable[[str], Awaitable[None]]) -> None:
            try:
                await self._retries.call_async(lambda: work(name))
            except GreenroomError as error:
                self._judge_errors.append(f"the judge {name} failed: {error}")

        self._checks = all_checks()
        judges = [(name, self._judge_for_checks) for name in sorted({check.judge for check in self._checks} - {""})]
        if self._evaluation.judge and self._evaluation.HasField("baseline"):
            judges.append((self._evaluation.judge, self._judge_preference))
        self.progress.begin("judging the replies", len(judges) * self._num_replies)
        await gather_or_cancel(run(*judge) for judge in judges)

    @property
    def _num_replies(self) -> int:
        return sum(len(playthrough.replies) for model in self._playable for playthrough in model.playthroughs)

    async def _judge_for_checks(self, name: str) -> None:
        """If the scorer cannot get the judge, as on a machine without the Hub, the checks do without it."""
        peers, settings = self._with.host.peers, self._with.host.settings
        try:
            model_name = settings.family_friendly_judge if name == SAFETY_JUDGE else name
            judge = await self._retries.call_async(lambda: CachedJudge.open(model_name, peers, self._with.cache))
        except GreenroomError as error:
            if not await peers.is_serving(peers.required("scorer")):
                raise
            checks = " and ".join(check.name for check in self._checks if check.judge == name)
            self._evaluation.warnings.append(f"{checks} could not use the {name} judge, and may miss faults: {error}")
            self.progress.skip(self._num_replies)
            return
        for model, scores in await self._score_all(judge):
            model.scores[name] = scores

    async def _judge_preference(self, name: str) -> None:
        judge = await CachedJudge.open(name, self._with.host.peers, self._with.cache)
        for model, scores in await self._score_all(judge):
            model.preference_scores = scores
        self._preference_judge = judge.title

    async def _score_all(self, judge: CachedJudge) -> list[tuple[Model, list[float]]]:
        """All models' scores or none, since a check must treat all models alike."""
        return [(model, await judge.scores(model.playthroughs, self.progress)) for model in self._playable]

    async def _compare(self) -> None:
        evaluation, checks, models = self._evaluation, self._checks, self._playable
        self.progress.begin("checking the replies", len(models))
        baseline = models[0] if evaluation.HasField("baseline") else None
        baseline_grades, pairings = None, list[Pairing]()
        voted_on = {model.index for model in models if baseline and await self._people(model, baseline, RISK)}
        tests = len(evaluation.results) * (len(checks) + bool(self._preference_judge)) + len(voted_on)
        risk = RISK / tests  # Bonferroni: the chance of any false verdict is at most the sum of the tests' chances
        for model in models:
            grades = await asyncio.to_thread(results.grade, model.playthroughs, model.scores, checks)
            first_number = 1 + (model.index + 1) * len(model.playthroughs)
            transcripts = results.transcripts(model.index, model.playthroughs, grades)
            await self._with.evaluations.save_transcripts(evaluation.eval_id, first_number, transcripts)
            await asyncio.to_thread(results.describe, model.result, model.playthroughs, grades, baseline_grades, risk)
            if model is baseline:
                baseline_grades = grades
            elif baseline:
                if self._preference_judge:
                    scores = model.preference_scores, baseline.preference_scores
                    model.result.judge.CopyFrom(results.preference(self._preference_judge, grades, *scores, risk))
                if model.index in voted_on:
                    model.result.MergeFrom(Evaluation.Result(people=await self._people(model, baseline, risk)))
                pairings += _pairings(model, baseline, evaluation.num_scenes)
            self.progress.advance()
        results.conclude(
            evaluation, checks, [m.result.label for m in models if any(p.was_truncated for p in m.playthroughs)]
        )
        await self._with.evaluations.save_pairings(evaluation.eval_id, pairings)

    async def _people(self, model: Model, baseline: Model, risk: float) -> Comparison | None:
        """People's votes on the two models' battles with each other, if there are any."""
        if _fingerprint(model) == _fingerprint(baseline):
            return None
        request = CompareRequest(first=model.result.submission_id, second=baseline.result.submission_id, judge=PEOPLE)
        with contextlib.suppress(NotFound):
            if (comparison := await self._with.ratings.compare(request, risk)).num_battles:
                return comparison
        return None

    @contextlib.contextmanager
    def _isolating(self, model: Model) -> Iterator[None]:
        """Records a candidate's error in its result. The baseline's ends the evaluation."""
        try:
            with translating_rpc_errors():
                yield
        except GreenroomError as error:
            if model.index < 0:
                raise WrongState(f"the baseline {model.result.submission_id} could not be played: {error}") from None
            model.result.error = str(error)

    async def _log(self, message: str) -> None:
        await self._with.evaluations.update(
            self._evaluation.eval_id, lambda _: [Event(stage=self.name, message=message)]
        )


def _require_stored(submission: Submission) -> None:
    if submission.status == Submission.STATUS_FAILED:
        raise WrongState(f"it failed at {submission.error.stage}: {submission.error.message}")
    if submission.status == Submission.STATUS_TORNDOWN:
        raise WrongState(f"it is {enum_label(submission, 'status')}")


def _fingerprint(model: Model) -> str:
    return kind_of(model.record).fingerprint()


def _pairings(candidate: Model, baseline: Model, num_scenes: int) -> Sequence[Pairing]:
    first, second = _fingerprint(candidate), _fingerprint(baseline)
    regression, baseline_regression = regressions_of(candidate.result, baseline.result.submission_id)
    return Pairing(first, second, True, num_scenes, regression), Pairing(
        second, first, False, num_scenes, baseline_regression
    )
