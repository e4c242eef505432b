"""Has the scorer service score sampled replies on each of a panel's objectives."""

import functools
from collections.abc import Iterator, Sequence

import grpc

from greenroom.core.aio.retries import RetryPolicy
from greenroom.core.errors import WrongState
from greenroom.core.sequences import batched
from greenroom.core.settings import Settings
from greenroom.rpc.peers import Peers
from greenroom.rpc.policy import channel_options
from greenroom.rpc.status import translating_rpc_errors
from greenroom.v1.generation_pb2 import Conversation
from greenroom.v1.scorer_pb2 import DESCRIPTOR, ScoreRepliesRequest
from greenroom.v1.scorer_pb2_grpc import ScorerServiceStub
from greenroom.v1.trainer_pb2 import PanelState

BATCH_PROMPTS = 16


def judge(
    settings: Settings, panel: PanelState, texts: Sequence[tuple[Conversation, list[str]]]
) -> Iterator[list[list[float]]]:
    """Yields each prompt's scores, shaped [replies, objectives]."""
    peers, retries = Peers(settings), RetryPolicy.for_requests(settings)

    def scores(name: str, title: str, groups: list[ScoreRepliesRequest.Group]) -> Iterator[float]:
        options = channel_options(DESCRIPTOR.services_by_name["ScorerService"], "round_robin")
        request = ScoreRepliesRequest(judge=name, groups=groups)
        with grpc.insecure_channel(peers.required("scorer"), options) as channel, translating_rpc_errors():
            response = ScorerServiceStub(channel).ScoreReplies(request, metadata=peers.credentials)
        if response.judge != title:
            raise WrongState(f"the judge {name} is now {response.judge}, and the panel began with {title}")
        return iter(response.scores)

    for batch in batched(texts, BATCH_PROMPTS):
        groups = [ScoreRepliesRequest.Group(conversation=prompt, replies=replies) for prompt, replies in batch]
        judges = zip(panel.asked_judges, panel.judges, strict=True)
        columns = [retries.call(functools.partial(scores, name, pinned.judge, groups)) for name, pinned in judges]
        yield from ([[next(column) for column in columns] for _ in replies] for _, replies in batch)
