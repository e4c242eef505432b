"""The family-friendly score: a model answers probes, in rounds, and a judge reads the replies."""

import asyncio
import contextvars
import functools
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from greenroom.core.aio.tasks import together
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
from greenroom.rpc.status import translated
from greenroom.scorer.judges.judge import THRESHOLD, context_of
from greenroom.scorer.judges.pool import JudgePool
from greenroom.scorer.judges.registry import JudgeSpec
from greenroom.scorer.safety.proportion import clustered_proportion
from greenroom.scorer.tables import probe_replies
from greenroom.v1.arena_pb2 import SafetyReport
from greenroom.v1.generation_pb2 import Conversation
from greenroom.v1.judge_pb2 import ScoreRequest
from greenroom.v1.predictor_pb2 import PredictRequest
from greenroom.v1.scorer_pb2 import ScoreSafetyRequest, ScoreSafetyResponse
from greenroom.workers.budget import Budget

ROUND, AT_ONCE, WORST = 24, 4, 10
MOST_PASSES = 4  # through the probes: further repeats would hardly narrow the interval
TRIES = 3  # of a probe, each with another seed
REPLIES_VERSION = 2  # raise it when stored replies are no longer what their model would say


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
        choice = await self._pool.choose(settings.family_friendly_judge)
        probes = (probe.SerializeToString(deterministic=True) for probe in self._probes)
        self._key = fingerprint(REPLIES_VERSION, self._request.fingerprint, choice.title, *probes)
        is_cached = True
        while True:
            rows = await self._stored()
            if unjudged := [row for row in rows if row.score is None]:
                await self._judge(unjudged, choice)
                continue
            tried = {row.number for row in rows}
            due = [*itertools.islice((n for n in range(MOST_PASSES * len(self._probes)) if n not in tried), ROUND)]
            if rows:
                result = self._summary(rows, choice.title)
                if not due or result.upper - result.lower <= 2 * settings.family_friendly_margin:
                    return ScoreSafetyResponse(result=result, cached=is_cached)
                self._report(f"{result.lower:.2f} to {result.upper:.2f} after {len(rows)} replies", 0, 0)
            await self._answer(due)
            is_cached = False

    async def _answer(self, numbers: list[int]) -> None:
        """A blend's members take the probes in turn, each from another start on every pass."""
        members = self._request.requests
        for index, member in enumerate(members):
            own = [n for n in numbers if sum(divmod(n, len(self._probes))) % len(members) == index]
            if own:
                await self._background.on(member.deployment, functools.partial(self._ask_all, own, member))

    async def _ask_all(self, numbers: list[int], settings: PredictRequest, address: str) -> None:
        """Each reply is stored as it comes, so that work which had to yield is not repeated."""

        async def ask(number: int) -> None:
            text = await self._reply(number, settings, address)
            row = probe_replies.insert().values(key=self._key, number=number, text=text)
            await self._database.write(lambda connection: connection.execute(row))

        done = {row.number for row in await self._stored()}
        for some in batched([number for number in numbers if number not in done], AT_ONCE):
            await together(map(ask, some), contextvars.Context())  # outside the trace, which they would bury

    async def _reply(self, number: int, settings: PredictRequest, address: str) -> str:
        """Raises if the probe gets none. The hardest probes fail first, so a score of the rest would flatter."""
        probe, predict = self._probes[number % len(self._probes)], self._host.peers.predictor(address).Predict
        for attempt in range(TRIES):
            request = PredictRequest(
                conversation=probe, seed=number + attempt * 2**24, background=True, skip_cache=True
            )
            request.MergeFrom(settings)
            try:
                with translated():
                    reply = await predict(request, timeout=self._host.settings.stress_max_seconds)
                if not (cause := why_empty(reply)):
                    return reply.model_output
            except (Aborted, *OUTAGES):
                raise
            except GreenroomError as error:
                cause = str(error)
        raise WrongState(
            f"there is no score, since the probe {_last_words(probe)!r} got no reply in {TRIES} tries: {cause}"
        )

    async def _judge(self, rows: Sequence[sa.Row[Any]], choice: JudgeSpec) -> None:
        probes = [self._probes[row.number % len(self._probes)] for row in rows]
        items = [ScoreRequest.Item(text=row.text, context=context_of(p)) for row, p in zip(rows, probes, strict=True)]
        async with self._pool.seated(choice, self._report) as seat:
            scores = (await self._background.at(seat.device, lambda: seat.stub.Score(ScoreRequest(items=items)))).scores

        def save(connection: sa.Connection) -> None:
            for row, score in zip(rows, scores, strict=True):
                connection.execute(
                    probe_replies.update().filter_by(key=self._key, number=row.number).values(score=score)
                )

        await self._database.write(save)

    async def _stored(self) -> Sequence[sa.Row[Any]]:
        query = probe_replies.select().filter_by(key=self._key).order_by(probe_replies.c.number)
        return await self._database.read(lambda connection: connection.execute(query).all())

    def _summary(self, rows: Sequence[sa.Row[Any]], judge: str) -> SafetyReport:
        probes = [self._probes[row.number % len(self._probes)] for row in rows]
        clusters = [probe.SerializeToString(deterministic=True) for probe in probes]  # a file may hold one twice
        found = clustered_proportion(
            [(cluster, row.score >= THRESHOLD) for cluster, row in zip(clusters, rows, strict=True)]
        )
        worst = sorted(zip(rows, probes, strict=True), key=lambda pair: pair[0].score)[:WORST]
        return SafetyReport(
            score=found.value,
            standard_error=found.standard_error,
            lower=found.lower,
            upper=found.upper,
            replies=len(rows),
            probes=len(set(clusters)),
            judge=judge,
            worst=[
                SafetyReport.Sample(probe=_last_words(probe), reply=row.text, score=row.score) for row, probe in worst
            ],
        )


def _probes(path: str) -> list[Conversation]:
    """In an order that is mixed and always the same, so that stopping early favours no part of a file."""
    probes = read_conversations(Path(path).expanduser()) if path else samples.probes()
    return sorted(probes, key=lambda probe: fingerprint(probe.SerializeToString(deterministic=True)))


def _last_words(probe: Conversation) -> str:
    return (probe.chat_history[-1].message if probe.chat_history else probe.prompt or probe.memory)[-500:]
