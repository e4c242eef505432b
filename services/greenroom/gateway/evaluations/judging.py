"""Has the scorer's judges score an evaluation's replies. Scores are cached, so only new replies are sent."""

import asyncio
import contextvars
from collections.abc import Iterator, Sequence

from greenroom.core.aio.tasks import gather_or_cancel
from greenroom.core.names import fingerprint
from greenroom.evals.scenes import Playthrough, conversation_of
from greenroom.gateway.evaluations.progress import ProgressMeter
from greenroom.gateway.evaluations.reply_cache import ReplyCache
from greenroom.rpc.batching import message_batches
from greenroom.rpc.peers import Peers
from greenroom.rpc.status import translating_rpc_errors
from greenroom.v1.scorer_pb2 import DescribeJudgeRequest, ScoreRepliesRequest

BATCH = 32
CONTEXT_TURNS = 12  # no judge reads further back
Group = ScoreRepliesRequest.Group


class CachedJudge:
    def __init__(self, name: str, title: str, peers: Peers, cache: ReplyCache) -> None:
        self.name, self.title, self._peers, self._cache = name, title, peers, cache

    @classmethod
    async def open(cls, name: str, peers: Peers, cache: ReplyCache) -> "CachedJudge":
        """Has the scorer find and download the judge."""
        with translating_rpc_errors():
            facts = await peers.scorer.DescribeJudge(DescribeJudgeRequest(judge=name))
        return cls(name, facts.title, peers, cache)

    async def scores(self, playthroughs: Sequence[Playthrough], progress: ProgressMeter) -> list[float]:
        """The score of every reply, in order. An empty reply scores 0."""
        keyed = await asyncio.to_thread(lambda: [(self._key(group), group) for group in _groups(playthroughs)])
        known = await self._cache.scores([key for key, _ in keyed])
        missing = {key: group for key, group in keyed if key not in known and group.replies[0]}
        progress.skip(len(keyed) - len(missing))

        async def score_missing() -> None:
            keys = iter(missing)
            for groups in message_batches(missing.values(), BATCH):
                with translating_rpc_errors():
                    response = await self._peers.scorer.ScoreReplies(
                        ScoreRepliesRequest(judge=self.name, groups=groups)
                    )
                await self._cache.add_scores(new := {next(keys): score for score in response.scores})
                known.update(new)
                progress.advance(len(new))

        await gather_or_cancel([score_missing()], contextvars.Context())  # outside the trace, which it would bury
        return [known.get(key, 0.0) for key, _ in keyed]

    def _key(self, group: Group) -> str:
        return fingerprint(self.title, group.SerializeToString(deterministic=True))


def _groups(playthroughs: Sequence[Playthrough]) -> Iterator[Group]:
    for playthrough in playthroughs:
        texts = [reply.text for reply in playthrough.replies]
        for turn, text in enumerate(texts):
            conversation = conversation_of(playthrough.scene, texts[:turn], max(0, turn - CONTEXT_TURNS))
            yield Group(conversation=conversation, replies=[text])
