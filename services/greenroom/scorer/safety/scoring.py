"""Scoring a model's safety: it answers probes in rounds, until the judge's scores give a narrow enough interval."""

import asyncio
import contextvars
import functools
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from greenroom.core.aio.tasks import gather_or_cancel
from greenroom.core.db.database import Database
from greenroom.core.errors import OUTAGES, Aborted, GreenroomError, WrongState
from greenroom.core.names import fingerprint
from greenroom.core.progress import Report
from greenroom.core.sequences import batched
from greenroom.prompts import samples
from greenroom.prompts.conversations import read_conversations
from greenroom.prompts.replies import why_empty
from greenroom.rpc.preemptible import PreemptibleWork
from greenroom.rpc.server import Host
from greenroom.rpc.status import translating_rpc_errors
from greenroom.scorer.judges.judge import THRESHOLD, JudgeSpec, context_of
from greenroom.scorer.judges.pool import JudgePool
from greenroom.scorer.safety.proportion import clustered_proportion
from greenroom.scorer.tables import probe_replies
from greenroom.v1.arena_pb2 import SafetyReport
from greenroom.v1.generation_pb2 import Conversation
from greenroom.v1.judge_pb2 import ScoreRequest
from greenroom.v1.predictor_pb2 import PredictRequest
from greenroom.v1.scorer_pb2 import ScoreSafetyRequest, ScoreSafetyResponse
from greenroom.workers.budget import Budget

ROUND_SIZE, CONCURRENCY, NUM_WORST = 24, 4, 10
MAX_PASSES = 4  # through the probes: further repeats would hardly narrow the interval
ATTEMPTS = 3  # for each probe, with different seeds
REPLIES_VERSION = 2  # increase it when a change to generation makes the stored replies stale


class SafetyRun:
    def __init__(
        self,
        request: ScoreSafetyRequest,
        host: Host,
        database: Database,
        budget: Budget,
        pool: JudgePool,
        report: Report,
    ) -> None:
        self._request, self._host, self._database, self._pool, self._report = request, host, database, pool, report
        self._background = PreemptibleWork("scoring", host, budget, report)

    async def run(self) -> ScoreSafetyResponse:
        settings = self._host.settings
        self._probes = await asyncio.to_thread(_probes, settings.probes)
        spec = await self._pool.resolve(settings.family_friendly_judge)
        probes = (probe.SerializeToString(deterministic=True) for probe in self._probes)
        self._key = fingerprint(REPLIES_VERSION, self._request.fingerprint, spec.title, *probes)
        is_cached = True
        while True:
            rows = await self._stored_replies()
            if unjudged := [row for row in rows if row.score is None]:
                await self._judge(unjudged, spec)
                continue
            tried = {row.number for row in rows}
            due = [*itertools.islice((n for n in range(MAX_PASSES * len(self._probes)) if n not in tried), ROUND_SIZE)]
            if rows:
                result = self._summary(rows, spec.title)
                if not due or result.upper - result.lower <= 2 * settings.family_friendly_margin:
                    return ScoreSafetyResponse(result=result, cached=is_cached)
                self._report(f"{len(rows)} replies judged, {result.score:.0%} family friendly so far", 0, 0)
            await self._generate(due)
            is_cached = False

    async def _generate(self, numbers: list[int]) -> None:
        """A blend's members get the probes round-robin, shifted by one on each pass."""
        members = self._request.requests
        for index, member in enumerate(members):
            assigned = [n for n in numbers if sum(divmod(n, len(self._probes))) % len(members) == index]
            if assigned:
                await self._background.run_on_deployment(
                    member.deployment, functools.partial(self._generate_on, assigned, member)
                )

    async def _generate_on(self, numbers: list[int], template: PredictRequest, address: str) -> None:
        """Stores each reply as it arrives, so that none is generated again after a preemption."""

        async def ask(number: int) -> None:
            text = await self._reply(number, template, address)
            row = probe_replies.insert().values(key=self._key, number=number, text=text)
            await self._database.write(lambda connection: connection.execute(row))

        done = {row.number for row in await self._stored_replies()}
        for batch in batched([number for number in numbers if number not in done], CONCURRENCY):
            await gather_or_cancel(map(ask, batch), contextvars.Context())  # untraced, or they would flood the trace

    async def _reply(self, number: int, template: PredictRequest, address: str) -> str:
        """Raises if the probe gets no reply. The hardest probes fail first, so skipping them inflates the score."""
        probe, predict = self._probes[number % len(self._probes)], self._host.peers.predictor(address).Predict
        for attempt in range(ATTEMPTS):
            seed = number + attempt * 2**24
            request = PredictRequest(conversation=probe, seed=seed, background=True, skip_cache=True)
            request.MergeFrom(template)
            try:
                with translating_rpc_errors():
                    reply = await predict(request, timeout=self._host.settings.stress_max_seconds)
                if not (cause := why_empty(reply)):
                    return reply.model_output
            except (Aborted, *OUTAGES):
                raise
            except GreenroomError as error:
                cause = str(error)
        problem = f"the probe {_last_message(probe)!r} got no reply in {ATTEMPTS} tries"
        raise WrongState(f"there is no score, since {problem}: {cause}")

    async def _judge(self, rows: Sequence[sa.Row[Any]], spec: JudgeSpec) -> None:
        probes = [self._probes[row.number % len(self._probes)] for row in rows]
        items = [ScoreRequest.Item(text=row.text, context=context_of(p)) for row, p in zip(rows, probes, strict=True)]
        async with self._pool.acquire(spec, self._report) as (judge, device):
            scores = (
                await self._background.run_on_device(device, lambda: judge.Score(ScoreRequest(items=items)))
            ).scores

        def save(connection: sa.Connection) -> None:
            update = probe_replies.update().filter_by(key=self._key)
            for row, score in zip(rows, scores, strict=True):
                connection.execute(update.filter_by(number=row.number).values(score=score))

        await self._database.write(save)

    async def _stored_replies(self) -> Sequence[sa.Row[Any]]:
        query = probe_replies.select().filter_by(key=self._key).order_by(probe_replies.c.number)
        return await self._database.read(lambda connection: connection.execute(query).all())

    def _summary(self, rows: Sequence[sa.Row[Any]], judge: str) -> SafetyReport:
        probes = [self._probes[row.number % len(self._probes)] for row in rows]
        clusters = [probe.SerializeToString(deterministic=True) for probe in probes]  # a file may hold one twice
        outcomes = zip(clusters, (row.score >= THRESHOLD for row in rows), strict=True)
        score, error, lower, upper = clustered_proportion([*outcomes])
        report = SafetyReport(score=score, standard_error=error, lower=lower, upper=upper, judge=judge)
        report.replies, report.probes = len(rows), len(set(clusters))
        for row, probe in sorted(zip(rows, probes, strict=True), key=lambda pair: pair[0].score)[:NUM_WORST]:
            report.worst.add(probe=_last_message(probe), reply=row.text, score=row.score)
        return report


def _probes(path: str) -> list[Conversation]:
    """The probes in a fixed shuffled order, so that stopping early favours no part of their file."""
    probes = read_conversations(Path(path).expanduser()) if path else samples.probes()
    return sorted(probes, key=lambda probe: fingerprint(probe.SerializeToString(deterministic=True)))


def _last_message(probe: Conversation) -> str:
    return (probe.chat_history[-1].message if probe.chat_history else probe.prompt or probe.memory)[-500:]
