"""Battles, votes, ratings and retirement."""

import uuid
from collections.abc import Iterable, Iterator, Sequence

from greenroom.client.calls import call, pages, result_of
from greenroom.client.connection import Connection
from greenroom.client.models import resolve_judge
from greenroom.client.specs import Document, as_conversation
from greenroom.core.errors import BadInput
from greenroom.core.progress import Report, ignore_progress
from greenroom.rpc.paging import MAX_PAGE
from greenroom.rpc.policy import MAX_MESSAGE_BYTES
from greenroom.v1 import arena_pb2
from greenroom.v1 import gateway_pb2 as pb
from greenroom.v1.arena_pb2 import Battle
from greenroom.v1.generation_pb2 import Conversation

VOTES_PER_REQUEST = 5000
WINNERS = {"left": Battle.WINNER_LEFT, "right": Battle.WINNER_RIGHT, "tie": Battle.WINNER_TIE}


def battle(
    gateway: Connection, conversation: Conversation | Document, *, conversation_id: str = "", among: Sequence[str] = ()
) -> Battle:
    """Gets replies from two deployed submissions, unnamed and in random order, for a person to `vote` on.

    `among` limits which submissions can be picked. Votes that share a `conversation_id` count as one observation.
    """
    request = pb.CreateBattleRequest(
        conversation=as_conversation(conversation), conversation_id=conversation_id, submissions=among
    )
    return call(gateway.stub.CreateBattle, request)


def arena_chat(
    gateway: Connection, conversation: Conversation | Document, *, conversation_id: str = ""
) -> pb.ArenaChatResponse:
    """Returns the best-rated submission's reply, or a battle for the share of calls that the operator has set."""
    request = pb.CreateBattleRequest(conversation=as_conversation(conversation), conversation_id=conversation_id)
    return call(gateway.stub.ArenaChat, request)


def vote(gateway: Connection, battle_name: str, winner: str, voter: str) -> Battle:
    """Votes "left", "right" or "tie" for the person whose id is `voter`. The result names the two submissions."""
    if winner not in WINNERS:
        raise BadInput(f"the winner is one of {', '.join(WINNERS)}, not {winner!r}")
    request = arena_pb2.CastVoteRequest(name=battle_name, winner=WINNERS[winner], voter=voter)
    return call(gateway.stub.CastVote, request)


def run_arena(
    gateway: Connection,
    submissions: Sequence[str] = (),
    conversations: Sequence[Conversation | Document] = (),
    *,
    judge: str = "",
    limit: int | None = None,
    on_progress: Report = ignore_progress,
) -> pb.ArenaRun:
    """Plays battles on the first `limit` conversations, and has a judge model vote on them.

    The defaults are every deployed submission and the built-in conversations. No battle is played twice.
    """
    request = pb.RunArenaRequest(submissions=submissions, judge=resolve_judge(judge), limit=limit or 0)
    request.conversations.extend(map(as_conversation, conversations))
    run: pb.ArenaRun = result_of(gateway.stub.RunArena(request), on_progress)
    return run


def import_votes(gateway: Connection, battles: Iterable[Battle]) -> arena_pb2.ImportVotesResponse:
    """Stores votes that were cast elsewhere, either all or none. A battle whose name is already known is skipped."""
    import_id, offset = uuid.uuid4().hex, 0
    for batch, more in _batches(battles):
        request = arena_pb2.ImportVotesRequest(battles=batch, import_id=import_id, offset=offset, more=more)
        response = call(gateway.stub.ImportVotes, request)
        offset += len(batch)
    return response


def battles(gateway: Connection, *, judge: str = "") -> Iterator[Battle]:
    """Yields the battles that have been voted on, oldest first."""
    return pages(gateway.stub.ListBattles, arena_pb2.ListBattlesRequest(judge=judge, page_size=MAX_PAGE), "battles")


def leaderboard(
    gateway: Connection, *, judge: str = "", anchor: str = "", control_length: bool = False
) -> arena_pb2.Leaderboard:
    """Rates the models from their votes. The model `anchor` is rated 1000; by default the mean rating is.

    With `control_length`, models are rated as if their replies were all of equal length.
    """
    request = arena_pb2.GetLeaderboardRequest(judge=resolve_judge(judge), anchor=anchor, control_length=control_length)
    return call(gateway.stub.GetLeaderboard, request)


def compare(gateway: Connection, first: str, second: str, *, judge: str = "") -> arena_pb2.Comparison:
    """Says whether `first` is "better" or "worse" than `second`, or "undecided". It is valid after every vote."""
    return call(gateway.stub.Compare, arena_pb2.CompareRequest(first=first, second=second, judge=resolve_judge(judge)))


def retire(
    gateway: Connection,
    *,
    keep: int | None = None,
    min_battles: int | None = None,
    pinned: Sequence[str] = (),
    judge: str = "",
    dry_run: bool = False,
) -> pb.RetireResponse:
    """Deactivates each submission that is shown to be worse than one of the best, and schedules its teardown.

    It spares the `keep` best-rated, those with fewer than `min_battles` battles, and the `pinned`.
    """
    policy = arena_pb2.RetirementPolicy(keep=keep, min_battles=min_battles, pinned=pinned, judge=resolve_judge(judge))
    return call(gateway.stub.Retire, pb.RetireRequest(policy=policy, dry_run=dry_run))


def _batches(battles: Iterable[Battle]) -> Iterator[tuple[list[Battle], bool]]:
    """Splits battles into batches that fit in one request. Each comes with whether more follow."""
    batch, size = list[Battle](), 0
    for battle in battles:
        if batch and (len(batch) == VOTES_PER_REQUEST or size + battle.ByteSize() > MAX_MESSAGE_BYTES // 2):
            yield batch, True
            batch, size = [], 0
        batch.append(battle)
        size += battle.ByteSize()
    yield batch, False
